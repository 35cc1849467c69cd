#!/usr/bin/env bash
# tools/one_node_slurm.sh COMMAND...
# Run COMMAND beside a real Slurm of one node. Its files are in a temporary folder, and it has its own network and
# process namespaces, so nothing outside can reach it and no process outlives it.
set -euo pipefail
export PATH="$PATH:/usr/sbin:/sbin"

if [ "${1:-}" != --inside ]; then
  for program in munged slurmctld slurmd sbatch unshare ip; do
    if ! command -v "$program" > /dev/null; then
      echo "$program is not installed. On Debian: apt-get install slurm-wlm munge iproute2" >&2
      exit 2
    fi
  done
  if [ "$(id -u)" != 0 ]; then
    echo "This needs root, to make its namespaces and for Slurm to start jobs." >&2
    exit 2
  fi
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  unshare --net --uts --pid --mount-proc --fork --kill-child "$0" --inside "$folder" "$@"
  exit
fi

folder=$2
shift 2
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm resolves no name on a machine whose only address is 127.0.0.1

mkdir "$folder"/{state,spool,tmp}
export TMPDIR="$folder/tmp" SLURM_CONF="$folder/slurm.conf"
# The node claims four CPUs whatever the machine has, so that two workers of two threads fit.
cat > "$SLURM_CONF" << END
ClusterName=flagfall
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=2
NodeName=localhost CPUs=4 RealMemory=8192
PartitionName=all Nodes=localhost Default=YES
END

(umask 077 && head -c 128 /dev/urandom > "$folder/munge.key")
# --force, because MUNGE wants its socket in a folder that every user can enter.
munged --foreground --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
  --pid-file "$folder/munged.pid" --seed-file "$folder/munged.seed" &> "$folder/munged.log" &
for _ in $(seq 50); do [ -S "$folder/munge.socket" ] || sleep 0.1; done
slurmctld -D &> "$folder/slurmctld.log" &
slurmd -D &> "$folder/slurmd.log" &

until [ "$(sinfo --noheader --format %t 2> /dev/null)" = idle ]; do
  if [ "$SECONDS" -gt 60 ]; then
    tail "$folder"/*.log >&2
    echo "Slurm's node did not come up within a minute." >&2
    exit 1
  fi
  sleep 0.5
done
echo "$(sinfo --version) is up, with one node."
"$@"
