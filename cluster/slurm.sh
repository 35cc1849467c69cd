#!/usr/bin/env bash
# sbatch cluster/slurm.sh taxi '/shared/trips/*.parquet' --out /shared/runs/taxi
# Submit it from a shared folder, with Flagfall's environment active. Submitting it again resumes the run.
#SBATCH --job-name=flagfall
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=1G
#SBATCH --time=01:00:00
set -euo pipefail

# The job's log gets the dashboard's token, so other users must not read it.
if [ -f /dev/stderr ]; then chmod go= /dev/stderr; fi

folder=$(mktemp -d "$PWD/.flagfall-cluster-XXXXXX")
# shellcheck disable=SC2046
trap 'kill $(jobs -p) 2> /dev/null || true; rm -rf "$folder"' EXIT
flagfall cluster keys --folder "$folder" > /dev/null
export DASK_CONFIG="$folder/dask.yaml"

dask scheduler --protocol tls --host "${SLURMD_NODENAME}" --port 0 --dashboard-address 127.0.0.1:0 \
  --preload flagfall.engine.tokens --scheduler-file "$folder/scheduler.json" &
scheduler=$!
until [ -s "$folder/scheduler.json" ]; do kill -0 "$scheduler" && sleep 0.2; done
srun dask worker --scheduler-file "$folder/scheduler.json" --nthreads "$SLURM_CPUS_PER_TASK" \
  --preload flagfall.engine.tokens --no-dashboard --dashboard-address 127.0.0.1:0 --local-directory "${TMPDIR:-/tmp}" &

flagfall run "$@" --scheduler-file "$folder/scheduler.json"
