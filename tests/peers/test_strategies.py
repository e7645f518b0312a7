"""Distributed data sets and text, on ranks and on devices."""

import json

import numpy as np
import pytest

import test_mpi
from test_launcher import RUN
from test_replicas import COMMON_NAMES, run_scenarios

SCRIPT = """
import json
import numpy as np
import tensorflow as tf
from tensorflow.keras import layers

strategy = tf.distribute.MirroredStrategy()
with strategy.scope():
    total = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
    lookup = layers.StringLookup(vocabulary=["a", "b"])
    table = layers.Embedding(3, 1, embeddings_initializer="zeros")
    model = tf.keras.Sequential([tf.keras.Input((), dtype="string"), lookup, table])
    model.compile(tf.keras.optimizers.SGD(1.0), lambda y, p: -tf.reduce_sum(y * p))
model.fit(np.array(["a", "b", "b", "c", "b"] * 20), np.ones((100, 1)), batch_size=100, verbose=0)


@tf.function
def epoch(batches):
    def step(x):
        total.assign_add(tf.reduce_sum(x))
        return tf.shape(x)[0]

    return [strategy.reduce("SUM", strategy.run(step, (x,)), axis=None) for x in batches]


numbers = tf.data.Dataset.range(250, output_type=tf.float32).shuffle(250)
whole = strategy.experimental_distribute_dataset(numbers.batch(100))
by_replica = strategy.distribute_datasets_from_function(lambda context: numbers.batch(25))


def shard(context):
    rows = context.get_per_replica_batch_size(101)
    own = tf.data.Dataset.range(250, output_type=tf.float32)
    return own.shard(context.num_input_pipelines, context.input_pipeline_id).shuffle(9).batch(rows)


sharded = strategy.distribute_datasets_from_function(shard)
rows = [[int(n) for n in epoch(batches)] for batches in (whole, by_replica, sharded)]


def words(context):
    own = tf.data.Dataset.from_tensor_slices((["a", "b", "b", "c", "b"], np.ones((5, 1))))
    return own.shard(context.num_input_pipelines, context.input_pipeline_id).batch(2)


model.fit(strategy.distribute_datasets_from_function(words), shuffle=False, verbose=0)
if strategy.cluster_resolver.task_id == 0:
    print(json.dumps([table.embeddings.numpy().ravel().tolist(), float(total), rows]))
"""


@test_mpi.pytestmark
@pytest.mark.parametrize(("ranks", "devices"), [(2, 1), (1, 8)])
def test_every_row_is_used_once(tmp_path, ranks, devices):
    (tmp_path / "train.py").write_text(SCRIPT)
    device = f"pjrt:cpu:{devices}" if devices > 1 else "cpu"
    done = test_mpi.run_on(ranks, *RUN, tmp_path / "train.py", DEMITASSE_DEVICE=device)
    assert done.returncode == 0 and "A step of model" not in done.stderr, done.stderr
    counts, total, rows = json.loads(done.stdout)
    assert (counts, total) == ([21, 21, 63], 3 * np.arange(250).sum())
    assert rows == [[100, 100, 50], [50] * 5 if ranks == 2 else [200, 50], [101, 101, 48]]
    assert ("rank 0 reads every batch" in done.stderr) == (ranks == 2)


ALL_NAMES = [
    *COMMON_NAMES,
    *("cross_replica_code_in_a_function", "gradients_of_collectives", "gradient_accumulation"),
    *("scaled_gradients_in_an_accumulator", "batch_normalization", "random_draws"),
    *("lazy_variables_start_equal", "step_that_skips_an_empty_batch"),
    "fit_with_a_loss_that_reads_the_replica_count",
]
RANK_NAMES = ["rank_local_batches", "guard_that_fails_on_one_rank"]


@test_mpi.pytestmark
@pytest.mark.parametrize(
    ("ranks", "device", "strategy", "own_names"),
    [
        (3, "cpu", "MirroredStrategy", RANK_NAMES),
        (
            3,
            "cpu",
            "MultiWorkerMirroredStrategy",
            [*RANK_NAMES, "fit_on_the_arrays_of_each_worker"],
        ),
        (1, "pjrt:cpu:4", "TPUStrategy", ["failure_on_one_device"]),
    ],
)
def test_scenarios_pass_compiled_and_eagerly(ranks, device, strategy, own_names):
    names = [*ALL_NAMES, *own_names, "errors", *(f"{name}:eager" for name in ALL_NAMES)]
    run_scenarios(ranks, strategy, names, DEMITASSE_DEVICE=device)


WORKER_SCRIPT = """
import numpy as np
import tensorflow as tf

strategy = tf.distribute.MultiWorkerMirroredStrategy()
options = tf.data.Options()
options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
rows = np.eye(7, dtype="float32")[strategy.cluster_resolver.task_id :: 2]
own = tf.data.Dataset.from_tensor_slices((rows, rows[:, :1])).batch(4).with_options(options)
batches = strategy.experimental_distribute_dataset(own)
counts = sum(strategy.reduce("SUM", x, axis=0) for x, _ in batches)
with strategy.scope():
    dense = tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = tf.keras.Sequential([tf.keras.Input((7,)), dense])
    model.compile(tf.keras.optimizers.SGD(1.0), lambda y, p: -tf.reduce_sum(p))
model.fit(own, shuffle=False, verbose=0)
assert counts.numpy().tolist() == dense.kernel.numpy().ravel().tolist() == [1] * 7
assert int(model.optimizer.iterations) == 2
"""


@test_mpi.pytestmark
def test_workers_that_shard_their_own_dataset_lose_no_row(tmp_path):
    (tmp_path / "train.py").write_text(WORKER_SCRIPT)
    done = test_mpi.run_on(2, *RUN, tmp_path / "train.py")
    assert done.returncode == 0, done.stderr
