#!/bin/sh
# Each job of the array is one envlink worker. On the machine that is to delegate:
#
#   envlink invite --workers 20 --tag gpu > ~/gpu.invite
#
# and on the cluster, with that file and with envlink on the PATH:
#
#   sbatch --array=1-20 --gpus=1 worker.sbatch ~/gpu.invite
#
#SBATCH --job-name=envlink
#SBATCH --time=4:00:00
# A job that is started again would take another of the invite's places.
#SBATCH --no-requeue
set -eu

# The worker's home is made here, and has to be on a local disk.
export TMPDIR="${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"

# With `exec`, the signal that ends the job reaches envlink, which then hands its results over.
exec envlink serve --join "${1:?name the file with the invite}" \
    --label "$SLURM_JOB_ID" \
    --grant full-access \
    --max-running "$SLURM_CPUS_ON_NODE" \
    --exit-when-idle "${IDLE:-5m}"
