#!/usr/bin/env bash
# sbatch cluster/slurm.sh taxi '/shared/trips/*.parquet' --out /shared/runs/taxi
# Submit it from a shared folder, with Flagfall's environment active. Submitting it again resumes the run.
#SBATCH --job-name=flagfall
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
set -euo pipefail

# The job's log gets the dashboard's token, so other users must not read it.
if [ -f /dev/stderr ]; then chmod go= /dev/stderr; fi

cpus=${SLURM_CPUS_PER_TASK:-1}
# A worker is held to half of its task's memory, because a training rank beside it may take as much again.
if [ "${SLURM_MEM_PER_CPU:-0}" -gt 0 ]; then
  memory="$((SLURM_MEM_PER_CPU * cpus / 2))MiB"
elif [ "${SLURM_MEM_PER_NODE:-0}" -gt 0 ]; then
  most_tasks=$(tr , '\n' <<< "$SLURM_TASKS_PER_NODE" | cut -d '(' -f 1 | sort -n | tail -1) # from "2(x3),1"
  memory="$((SLURM_MEM_PER_NODE / most_tasks / 2))MiB"
else
  memory=auto
fi

folder=$(mktemp -d "$PWD/.flagfall-cluster-XXXXXX")
# shellcheck disable=SC2046
trap 'kill $(jobs -p) 2> /dev/null || true; rm -rf "$folder"' EXIT
flagfall cluster keys --folder "$folder" > /dev/null
export DASK_CONFIG="$folder/dask.yaml"

dask scheduler --protocol tls --host "${SLURMD_NODENAME}" --port 0 --dashboard-address 127.0.0.1:0 \
  --preload flagfall.engine.tokens --scheduler-file "$folder/scheduler.json" &
scheduler=$!
until [ -s "$folder/scheduler.json" ]; do kill -0 "$scheduler" || exit 1; sleep 0.2; done

# Some releases of srun do not take --cpus-per-task from sbatch, and would bind each worker to one CPU.
srun --cpus-per-task "$cpus" dask worker --scheduler-file "$folder/scheduler.json" \
  --nthreads "$cpus" --memory-limit "$memory" --preload flagfall.engine.tokens \
  --no-dashboard --dashboard-address 127.0.0.1:0 --local-directory "${TMPDIR:-/tmp}" &
workers=$!

flagfall run "$@" --scheduler-file "$folder/scheduler.json" &
job=$!
# Without workers, the job would wait for them until the time limit.
while kill -0 "$job" 2> /dev/null; do
  if ! kill -0 "$workers" 2> /dev/null; then
    echo "The workers have ended before the job. srun's messages above say why." >&2
    exit 1
  fi
  sleep 1
done
status=0
wait "$job" || status=$?
if flagfall cluster down --force --scheduler-file "$folder/scheduler.json" > /dev/null; then wait; fi
exit "$status"
