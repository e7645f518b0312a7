"""Processes that were started as one job must be the ranks of one MPI job."""

import functools
import os

from keras_demitasse.src import distribution_lib

# The number of processes, from launchers through which MPI may be unable to join them.
_SIZE_VARIABLES = (
    *("WORLD_SIZE", "HOROVOD_SIZE", "KERAS_DISTRIBUTION_NUM_PROCESSES", "SM_HOST_COUNT"),
    *("MV2_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE", "FLUX_JOB_SIZE"),
)


def require_rank_count(process_count: int, source: str) -> None:
    if process_count > (rank_count := distribution_lib.num_processes()):
        raise RuntimeError(
            f"{source} describes a job of {process_count} processes, but MPI has joined "
            f"{rank_count}, so they would train separate models. Start the job with `mpiexec -n "
            f"{process_count} demitasse run train.py`, or remove that setting to train alone."
        )


@functools.cache
def check_environment() -> None:
    for name in _SIZE_VARIABLES:
        if (size := os.environ.get(name, "")).isdigit():
            require_rank_count(int(size), name)
    # A batch script has these too, but no step.
    if "SLURM_STEP_ID" in os.environ or "SLURM_STEPID" in os.environ:
        step = os.environ.get("SLURM_STEP_ID") or os.environ.get("SLURM_STEPID", "")
        size = os.environ.get("SLURM_STEP_NUM_TASKS") or os.environ.get("SLURM_NTASKS", "")
        # Slurm numbers its batch, extern and interactive steps from the top of the range.
        if step.isdigit() and int(step) < 2**31 and size.isdigit():
            require_rank_count(int(size), "srun")
