"""Scenarios that every replica count above 1 must pass: `demitasse run FILE STRATEGY NAME...`.

The expected values follow from TensorFlow's documented semantics, and are computed with NumPy. A
name that ends in `:eager` runs its scenario one op at a time.
"""

import sys
import warnings

import numpy as np
import pytest
import tensorflow as tf

strategy = getattr(tf.distribute, sys.argv[1])()
N = strategy.num_replicas_in_sync
RANK = strategy.cluster_resolver.task_id
IS_MULTI_WORKER = len(strategy.extended.worker_devices) < N
IDS = np.arange(N)
layers, optimizers = tf.keras.layers, tf.keras.optimizers
Aggregation = tf.VariableAggregation


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_replica_values(value, expected):
    expected = [expected[RANK]] if IS_MULTI_WORKER else expected
    for own, reference in zip(strategy.experimental_local_results(value), expected, strict=True):
        assert np.shape(own) == np.shape(reference), (own, reference)
        assert_close(own, reference)


def make_data(row_count, seed=0):
    generator = np.random.default_rng(seed)
    return tuple(generator.normal(size=(row_count, width)).astype("float32") for width in (3, 2))


def distribute(batch):
    [element] = strategy.experimental_distribute_dataset([batch])
    return element


def get_replica_id():
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.float32)


def make_linear_model(model_class=tf.keras.Model, **options):
    inputs = tf.keras.Input((3,))
    dense = layers.Dense(2, use_bias=False, kernel_initializer="ones", **options)
    return model_class(inputs, dense(inputs))


def compute_mse_gradient(kernel, x, y):
    return x.T @ (x @ kernel - y) / len(x)


def check_values_and_reductions():
    for row_count in (2 * N + 1, N - 1):
        x = make_data(row_count)[0]
        shards, batch = np.array_split(x, N), distribute(x)
        doubled = strategy.run(lambda rows: rows * 2, args=(batch,))
        assert_replica_values(doubled, [2 * shard for shard in shards])
        assert_close(strategy.gather(doubled, axis=0), 2 * x)
        assert_close(strategy.reduce("SUM", doubled, axis=0), 2 * x.sum(0))
        assert_close(strategy.reduce("MEAN", doubled, axis=0), 2 * x.mean(0))
        sums = strategy.run(tf.reduce_sum, args=(batch,))
        assert_close(strategy.reduce("SUM", sums, axis=None), x.sum())
        assert_close(strategy.reduce(tf.distribute.ReduceOp.MEAN, sums, axis=None), x.sum() / N)


def check_cross_replica_code_in_a_function():
    @tf.function
    def summarize(batch):
        rows = strategy.run(lambda x: {"rows": x + 1}, args=(batch,))["rows"]
        parts = strategy.experimental_local_results(rows)
        return rows, strategy.gather(rows, 0), strategy.reduce("MEAN", rows, 0), tf.concat(parts, 0)

    for row_count in (2 * N, 2 * N + 1, N - 1, 2 * N):
        x = make_data(row_count, row_count)[0]
        rows, gathered, mean, joined = summarize(distribute(x))
        shards = np.array_split(x + 1, N)
        assert_replica_values(rows, shards)
        assert_close(gathered, x + 1)
        assert_close(mean, x.mean(0) + 1)
        assert_close(joined, shards[RANK] if IS_MULTI_WORKER else x + 1)


def check_replica_context():
    def step(value, shared):
        context = tf.distribute.get_replica_context()
        assert not tf.distribute.in_cross_replica_context()
        assert (
            context.num_replicas_in_sync == tf.distribute.get_strategy().num_replicas_in_sync == N
        )

        def merge(merging_strategy, term):
            assert tf.distribute.in_cross_replica_context()
            return merging_strategy.reduce("SUM", term, axis=None)

        return [
            get_replica_id() + shared,
            context.all_reduce("SUM", value),
            context.all_reduce("MEAN", {"id": get_replica_id()})["id"],
            context.all_gather(value[None], axis=0),
            context.merge_call(merge, args=(value * 2,)),
        ]

    values = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(10.0 * context.replica_id_in_sync_group)
    )
    results = strategy.run(step, args=(values,), kwargs={"shared": tf.constant(0.5)})
    shared = [10 * IDS.sum(), IDS.mean(), 10.0 * IDS, 20 * IDS.sum()]
    for actual, expected in zip(results, [IDS + 0.5, *([x] * N for x in shared)], strict=True):
        assert_replica_values(actual, expected)
    numbers = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group + 1
    )
    outer = tf.function(lambda: strategy.run(lambda count: tf.ones([count]), args=(numbers,)))
    assert_replica_values(outer(), [np.ones(index + 1) for index in IDS])


def check_gradients_of_collectives():
    x = make_data(N + 1)[0]

    def step(rows):
        context = tf.distribute.get_replica_context()
        with tf.GradientTape() as tape:
            tape.watch(rows)
            loss = tf.reduce_sum(context.all_gather(rows, 0) ** 2) * (get_replica_id() + 1)
            loss += context.all_reduce("SUM", tf.reduce_sum(rows))
        return tape.gradient(loss, rows)

    gradient = strategy.gather(strategy.run(step, args=(distribute(x),)), 0)
    assert_close(gradient, 2 * x * (IDS + 1).sum() + N)


def check_training_loop():
    with strategy.scope():
        model = make_linear_model(kernel_regularizer=tf.keras.regularizers.L2(0.05))
        optimizer, error = optimizers.SGD(0.1), tf.keras.metrics.MeanSquaredError()
    traces = []

    def step(x, y, row_count):
        traces.append(x.shape)
        with tf.GradientTape() as tape:
            predictions = model(x, training=True)
            losses = tf.keras.losses.MeanSquaredError(reduction="none")(y, predictions)
            loss = tf.nn.compute_average_loss(losses, global_batch_size=row_count)
            loss += tf.nn.scale_regularization_loss(tf.add_n(model.losses))
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.weights), model.weights, strict=True)
        )
        error.update_state(y, predictions)
        return loss

    @tf.function
    def train(batch, row_count):
        return strategy.reduce("SUM", strategy.run(step, args=(*batch, row_count)), axis=None)

    kernel, squares = np.ones((3, 2)), []
    for seed, row_count in enumerate((2 * N + 1, N - 1, 2 * N + 1)):
        x, y = make_data(row_count, seed)
        traces.clear()
        loss = train(distribute((x, y)), row_count)
        squares.append((x @ kernel - y) ** 2)
        assert_close(loss, squares[-1].mean() + 0.05 * (kernel**2).sum())
        kernel -= 0.1 * (compute_mse_gradient(kernel, x, y) + 0.1 * kernel)
        assert_close(model.weights[0], kernel)
        assert_close(error.result(), np.concatenate(squares).mean())
        if seed == 1:
            error.reset_state()
            squares.clear()
    assert not traces or tf.config.functions_run_eagerly()
    assert int(optimizer.iterations) == 3


def check_loss_reductions():
    losses = tf.keras.losses
    # Each gives the global mean's gradient times its factor.
    scalings = [
        (1, losses.MeanSquaredError()),
        (2 * N, losses.MeanSquaredError(reduction="sum")),
        (N, lambda y, p: tf.reduce_mean(losses.mse(y, p))),
        (1, lambda y, p: tf.reduce_mean(losses.mse(y, p)) / strategy.num_replicas_in_sync),
        (1, lambda y, p: tf.nn.compute_average_loss(losses.mse(y, p))),
    ]
    with strategy.scope():
        models = [make_linear_model() for _ in scalings]
        optimizer = optimizers.SGD(1.0)
    weights = [model.weights[0] for model in models]

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = sum(f(y, model(x)) for (_, f), model in zip(scalings, models, strict=True))
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    x, y = make_data(2 * N)
    strategy.run(step, args=distribute((x, y)))
    for (factor, _), kernel in zip(scalings, weights, strict=True):
        assert_close(kernel, 1 - factor * compute_mse_gradient(np.ones((3, 2)), x, y))
    loss = strategy.reduce("SUM", strategy.run(step, args=distribute(make_data(1))), axis=None)
    assert np.isfinite(loss) and np.isfinite([weight.numpy() for weight in weights]).all()


def check_variable_aggregation():
    on_read = {"synchronization": tf.VariableSynchronization.ON_READ}
    with strategy.scope():
        kinds = Aggregation.SUM, Aggregation.MEAN, Aggregation.ONLY_FIRST_REPLICA
        added = [tf.Variable(1.0, aggregation=kind) for kind in kinds]
        assigned = [tf.Variable(1.0, aggregation=kind) for kind in kinds]
        local = [tf.Variable(0.0, aggregation=kind, **on_read) for kind in kinds]
        private, counter = tf.Variable(0.0), tf.Variable(0)

    def step():
        value = get_replica_id() + 1
        for variable in (*added, *local, private):
            variable.assign_add(value)
        for variable in assigned:
            variable.assign(value)
        counter.assign_add(1)
        return tf.stack([local[0], private, added[0]])

    @tf.function
    def run_and_read():
        return strategy.run(step), tf.stack([*local, private])

    aggregates = np.array([(IDS + 1).sum(), (IDS + 1).mean(), 1])
    strategy.run(step)
    reads, cross_replica_reads = run_and_read()
    assert_replica_values(reads, [[2 * i + 2, 2 * i + 2, 1 + 2 * aggregates[0]] for i in IDS])
    assert_close(cross_replica_reads, [*2 * aggregates, 2])
    for group, expected in (
        (added, 1 + 2 * aggregates),
        (assigned, aggregates),
        (local, 2 * aggregates),
    ):
        assert_close([variable.numpy() for variable in group], expected)
    assert (private.numpy(), counter.numpy()) == (2, 2)
    local[0].assign(6.0)
    private.assign(0.0)
    reads = strategy.run(step)
    assert_replica_values(reads, [[6 / N + i + 1, i + 1, 1 + 3 * aggregates[0]] for i in IDS])
    assert_close(local[0].numpy(), 6 + aggregates[0])


def check_gradient_accumulation():
    with strategy.scope():
        model, optimizer = make_linear_model(), optimizers.SGD(1.0)
        accumulator, count = tf.Variable(tf.zeros((3, 2)), trainable=False), tf.Variable(0)
        optimizer.build(model.weights)

    def apply():
        optimizer.apply([accumulator.read_value()], model.weights)
        accumulator.assign(tf.zeros((3, 2)))

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(
                tf.keras.losses.mse(y, model(x)), global_batch_size=N + 1
            )
        accumulator.assign_add(tape.gradient(loss, model.weights[0]))
        count.assign_add(1)
        tf.cond(count % 2 == 0, apply, lambda: None)

    kernel = np.ones((3, 2))
    for seeds in ((0, 1), (2, 3)):
        batches = [make_data(N + 1, seed) for seed in seeds]
        for batch in strategy.experimental_distribute_dataset(batches):
            strategy.run(step, args=batch)
        kernel = kernel - sum(compute_mse_gradient(kernel, *batch) for batch in batches)
        assert_close(model.weights[0], kernel)


def check_scaled_gradients_in_an_accumulator():
    with strategy.scope():
        model, optimizer = make_linear_model(), optimizers.LossScaleOptimizer(optimizers.SGD(1.0))
        accumulator = tf.Variable(
            tf.zeros((3, 2)),
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=Aggregation.SUM,
        )

    def accumulate(x, y):
        with tf.GradientTape() as tape:
            losses = tf.keras.losses.mse(y, model(x))
            loss = optimizer.scale_loss(tf.nn.compute_average_loss(losses, global_batch_size=N + 1))
        accumulator.assign_add(tape.gradient(loss, model.weights[0]))

    x, y = make_data(N + 1)
    strategy.run(accumulate, args=distribute((x, y)))
    strategy.run(lambda: optimizer.apply([accumulator.read_value()], model.weights))
    optimizer.apply([accumulator.read_value()], model.weights)
    assert_close(model.weights[0], 1 - 2 * compute_mse_gradient(np.ones((3, 2)), x, y))


def check_loss_scaling():
    with strategy.scope():
        model = make_linear_model()
        optimizer = tf.keras.mixed_precision.LossScaleOptimizer(
            optimizers.SGD(1.0, global_clipnorm=0.5)
        )

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(tf.keras.losses.MeanSquaredError()(y, model(x)))
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)

    x, y = make_data(2 * N)
    overflowing = y.copy()
    overflowing[-1] = np.inf
    strategy.run(step, args=distribute((x, overflowing)))
    assert_close(model.weights[0], np.ones((3, 2)))
    assert float(optimizer.dynamic_scale) == 2**14
    strategy.run(step, args=distribute((x, y)))
    gradient = compute_mse_gradient(np.ones((3, 2)), x, y)
    assert_close(model.weights[0], 1 - gradient * 0.5 / np.linalg.norm(gradient))


def check_batch_normalization():
    with strategy.scope():
        local, synchronized = (
            layers.BatchNormalization(momentum=0, synchronized=x) for x in (False, True)
        )

    def normalize(x):
        return (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3) if len(x) else x

    def step(x):
        return local(x, training=True), synchronized(x, training=True), local.moving_mean + 0

    for row_count in (3 * N + 1, N - 1):
        x = make_data(row_count)[0]
        by_replica, together, means = strategy.run(step, args=(distribute(x),))
        shards = np.array_split(x, N)
        assert_replica_values(by_replica, [normalize(shard) for shard in shards])
        assert_close(strategy.gather(together, 0), normalize(x))
        assert_close(local.moving_mean, shards[0].mean(0))
        assert_close(synchronized.moving_variance, x.var(0))
        assert np.isfinite(strategy.reduce("SUM", means, axis=None)).all()


def check_random_draws():
    tf.keras.utils.set_random_seed(1)
    with strategy.scope():
        dropout, generator = layers.Dropout(0.5), tf.random.Generator.from_seed(1)

    def step():
        stateful = [
            dropout(tf.ones(64), training=True),
            tf.random.normal([64]),
            generator.normal([64]),
        ]
        return tf.stack(stateful)[None], tf.random.stateless_normal([1, 64], [1, 2])

    first, second = (strategy.gather(strategy.run(step), 0) for _ in range(2))
    draws = np.concatenate([first[0], second[0]]).reshape(-1, 64)
    assert len(np.unique(draws, axis=0)) == 6 * N
    assert len(np.unique(first[1], axis=0)) == 1


def check_lazy_variables_start_equal():
    tf.keras.utils.set_random_seed(RANK)
    with strategy.scope():
        built, lazy = layers.Dense(2), layers.Dense(2)
        built.build((1, 3))
    outputs = strategy.run(lambda: lazy(built(tf.ones((1, 3)))))
    assert_close(strategy.gather(outputs, 0), np.tile(lazy(built(tf.ones((1, 3)))), (N, 1)))


def check_step_that_skips_an_empty_batch():
    with strategy.scope():
        mean, total = tf.keras.metrics.Mean(), tf.keras.metrics.Sum()

    def step(x):
        if x.shape[0] > 0:
            total.update_state(x)
        mean.update_state(tf.reduce_mean(x))

    x = make_data(N - 1)[0]
    strategy.run(step, args=(distribute(x),))
    assert_close([total.result(), mean.result()], [x.sum(), x.mean()])


def check_iterators():
    batches = [np.full((2, 1), index, "float32") for index in range(N + 1)]

    def read_shard(context):
        assert context.num_replicas_in_sync == N and context.get_per_replica_batch_size(2 * N) == 2
        return batches[context.input_pipeline_id :: context.num_input_pipelines]

    iterator = iter(strategy.distribute_datasets_from_function(read_shard))
    assert_replica_values(next(iterator), batches[:N])
    last = iterator.get_next_as_optional()
    assert last.has_value() and not iterator.get_next_as_optional().has_value()
    assert_replica_values(last.get_value(), [batches[N]] + [np.zeros((0, 1))] * (N - 1))


def check_rank_local_batches():
    rows = np.eye(N + 1, dtype="float32")[
        slice(RANK, RANK + 1) if RANK < N - 1 else slice(RANK, None)
    ]
    counts = strategy.run(lambda x: tf.reduce_sum(x, 0), args=(rows,))
    assert_close(strategy.reduce("SUM", counts, axis=None), np.ones(N + 1))
    with pytest.raises(ValueError, match="arguments differ"):
        tf.function(tf.reduce_sum)(rows[:1])


def check_fit_on_the_arrays_of_each_worker():
    x, y = make_data(2 * N)
    with strategy.scope():
        model = make_linear_model()
        model.compile(optimizers.SGD(0.1), "mse")
    model.fit(x[RANK::N], y[RANK::N], batch_size=2 * N, verbose=0)
    model.train_on_batch(x[RANK::N], y[RANK::N])
    kernel = np.ones((3, 2))
    for _ in range(2):
        kernel -= 0.1 * compute_mse_gradient(kernel, x, y)
    assert_close(model.predict(x[RANK::N], verbose=0), x[RANK::N] @ kernel)


def check_guard_that_fails_on_one_rank():
    factors = {"value": 1.0}

    def step(x):
        return tf.distribute.get_replica_context().all_reduce("SUM", x * factors["value"])

    for factor in (1.0, 3.0, 1.0):
        factors["value"] = factor if RANK == 0 else 1.0
        assert_replica_values(strategy.run(step, args=(tf.ones(()),)), [factor + N - 1] * N)


def check_failure_on_one_device():
    with strategy.scope():
        total = tf.Variable(0.0, aggregation=Aggregation.SUM)

    def make_indices(offset):
        return strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(context.replica_id_in_sync_group + offset)
        )

    def step(index):
        total.assign_add(tf.gather(tf.ones(N), index))

    strategy.run(step, args=(make_indices(0),))
    with pytest.raises(IndexError, match=str(N)):
        strategy.run(step, args=(make_indices(1),))
    assert total.numpy() == N


def check_errors():
    batch = distribute(make_data(N + 1)[0])
    with pytest.raises(ValueError, match="shapes"):
        tf.function(lambda x: strategy.reduce("SUM", x, axis=None))(batch)
    with pytest.raises(ValueError, match="shapes"):
        strategy.gather(batch, axis=1)
    with pytest.raises(RuntimeError, match="cross-replica context"):
        strategy.run(lambda x: strategy.reduce("SUM", x, axis=0), args=(batch,))
    with pytest.raises(NotImplementedError, match="inside the function"), tf.GradientTape():
        strategy.run(tf.square, args=(batch,))


class GuideModel(tf.keras.Model):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            losses = tf.keras.losses.mse(y, self(x, training=True))
            loss = tf.nn.compute_average_loss(losses, global_batch_size=2 * N + 1)
            loss += tf.nn.scale_regularization_loss(tf.add_n(self.losses))
        self.optimizer.apply(tape.gradient(loss, self.weights), self.weights)
        self.compiled_metrics.update_state(y, tf.zeros_like(y))
        return {"error": tf.reduce_mean(losses), **self.get_metrics_result()}


class InheritingModel(tf.keras.Model):
    def train_step(self, data):
        return super().train_step(data)


def check_fit():
    x, y = make_data(4 * N + 3)
    for model_class in (GuideModel, InheritingModel):
        with strategy.scope():
            model = make_linear_model(
                model_class, kernel_regularizer=tf.keras.regularizers.L2(0.05)
            )
            model.compile(
                optimizers.SGD(0.1),
                "mse",
                metrics=["mae"],
                run_eagerly=tf.config.functions_run_eagerly(),
            )
        logs = model.fit(x, y, batch_size=2 * N + 1, shuffle=False, verbose=0).history
        kernel, losses = np.ones((3, 2)), []
        for rows in np.split(np.arange(len(x)), [2 * N + 1, 4 * N + 2]):
            errors = ((x[rows] @ kernel - y[rows]) ** 2).mean(1)
            losses.append(errors + 0.05 * (kernel**2).sum())
            fraction = len(rows) / (2 * N + 1) if model_class is GuideModel else 1
            kernel -= 0.1 * (
                fraction * compute_mse_gradient(kernel, x[rows], y[rows]) + 0.1 * kernel
            )
        assert_close(model.weights[0], kernel)
        if model_class is GuideModel:
            assert_close([logs["error"], logs["mae"]], [errors, [np.abs(y).mean()]])
        else:
            assert_close(logs["loss"], [np.concatenate(losses).mean()])


def check_fit_with_a_loss_that_reads_the_replica_count():
    def compute_loss(y, predictions):
        return tf.reduce_mean((y - predictions) ** 2) / strategy.num_replicas_in_sync

    with strategy.scope():
        model = make_linear_model()
        model.compile(
            optimizers.SGD(1.0), compute_loss, run_eagerly=tf.config.functions_run_eagerly()
        )
    x, y = make_data(2 * N)
    model.train_on_batch(x, y)
    assert_close(model.weights[0], 1 - compute_mse_gradient(np.ones((3, 2)), x, y))


warnings.filterwarnings("error", ".*one op at a time")
for argument in sys.argv[2:]:
    name, _, mode = argument.partition(":")
    tf.config.run_functions_eagerly(mode == "eager")
    globals()[f"check_{name}"]()
    if RANK == 0:
        print(argument, flush=True)
