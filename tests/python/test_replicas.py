"""`tf.distribute` on several ranks and devices. tests/peers/test_strategies.py runs more of it."""

import json
import sys
from pathlib import Path

import pytest

import test_mpi
from mpi_launching import run_on
from test_launcher import RUN

SCENARIOS = Path(__file__).with_name("strategy_scenarios.py")
COMMON_NAMES = [
    *("values_and_reductions", "replica_context", "training_loop", "loss_reductions"),
    *("variable_aggregation", "loss_scaling", "iterators", "fit"),
]
CREATE_STRATEGIES = """
import json, os, sys
import tensorflow as tf
from keras_demitasse.src.parallel import launchers

for settings in json.loads(sys.argv[1]):
    os.environ.update(settings)
    launchers.check_environment.cache_clear()
    try:
        print(tf.distribute.MultiWorkerMirroredStrategy().num_replicas_in_sync)
    except RuntimeError as error:
        print(error)
    for name in settings:
        del os.environ[name]
"""
JOIN_AFTER_MPI_INIT = """
import ctypes, sys
import demitasse._engine as engine

COMM_WORLD, COMM_SELF, ERRORS_RETURN = 0x44000000, 0x44000001, 0x54000001
mpi, result = ctypes.CDLL(f"{sys.prefix}/lib/libmpi.so.12", ctypes.RTLD_GLOBAL), ctypes.c_int()
mpi.MPI_Init_thread(None, None, int(sys.argv[1]), ctypes.byref(result))
for communicator in (COMM_WORLD, COMM_SELF):
    mpi.MPI_Comm_set_errhandler(communicator, ERRORS_RETURN)
while mpi.MPI_Comm_dup(COMM_SELF, ctypes.byref(result)) == 0:  # Until no context id is left.
    pass
try:
    engine.join_job()
except Exception as error:
    print(error)
mpi.MPI_Finalize()
"""


def run_scenarios(rank_count, strategy, names, **settings):
    done = run_on(rank_count, *RUN, SCENARIOS, strategy, *names, **settings)
    assert done.returncode == 0 and done.stdout.split() == names, done.stdout + done.stderr


@test_mpi.pytestmark
def test_ranks_are_replicas():
    names = [*COMMON_NAMES, "rank_local_batches", "batch_normalization", "training_loop:eager"]
    run_scenarios(2, "MirroredStrategy", names)


def test_devices_are_replicas():
    names = [*COMMON_NAMES[:3], "variable_aggregation:eager", "failure_on_one_device"]
    run_scenarios(1, "MirroredStrategy", names, DEMITASSE_DEVICE="pjrt:cpu:3")


def test_processes_that_mpi_has_not_joined_do_not_train_alone(tmp_path):
    def describe_cluster(**jobs):
        return {"TF_CONFIG": json.dumps({"cluster": jobs, "task": {"type": "worker", "index": 0}})}

    cases = [
        (describe_cluster(chief=["a:1"], worker=["b:1"]), "TF_CONFIG describes a job of 2"),
        ({"WORLD_SIZE": "4", "RANK": "1"}, "WORLD_SIZE describes a job of 4"),
        (describe_cluster(worker=["a:1"]), "1"),
        ({"WORLD_SIZE": "1"}, "1"),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, "1"),  # A batch script, with no srun.
    ]
    (tmp_path / "train.py").write_text(CREATE_STRATEGIES)
    done = run_on(1, *RUN, tmp_path / "train.py", json.dumps([settings for settings, _ in cases]))
    for line, (_, expected) in zip(done.stdout.splitlines(), cases, strict=True):
        assert line.startswith(expected), done.stderr


@test_mpi.pytestmark
@pytest.mark.parametrize(
    ("thread_level", "message"), [(3, "MPI_Comm_dup of"), (0, "needs MPI_THREAD_SERIALIZED")]
)
def test_joining_reports_a_failed_call_or_a_low_thread_level(thread_level, message):
    done = run_on(2, sys.executable, "-c", JOIN_AFTER_MPI_INIT, str(thread_level))
    assert done.returncode == 0 and done.stdout.count(message) == 2, done.stdout + done.stderr
