#!/usr/bin/env bash
# Train on a Slurm GPU cluster, one task per GPU, and resume after a time limit or a preemption:
#   sbatch [--nodes=N ...] launch/slurm.sh --config=pdr2018 --config.data.path=DIR --workdir=DIR
# With DRY_RUN=1, print the command and run nothing.
#SBATCH --job-name=cdnet
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# A task that cannot use the GPUs of its job then stops, and does not train on the CPU.
if ((${SLURM_GPUS_ON_NODE:-0} > 0)); then
    export JAX_PLATFORMS=cuda,cpu
fi

# Without --kill-on-bad-exit=0, the first task to exit with 143 could kill those still saving.
# In Slurm 22.05 and 23.02, srun does not inherit --cpus-per-task from sbatch.
command=(srun --kill-on-bad-exit=0 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"}
    "${PYTHON:-python3}" -m cdnet.main train --distributed "$@")
if [[ -n ${DRY_RUN:-} ]]; then
    printf '%q ' "${command[@]}"
    echo
    exit
fi

# Slurm signals this shell too when it preempts or cancels the job, and then decides on the
# requeue itself. The warning before the time limit reaches only the tasks.
ended_by_slurm=
trap 'ended_by_slurm=1' TERM
code=0
"${command[@]}" || code=$?
if ((code == 143)) && [[ -z $ended_by_slurm ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
