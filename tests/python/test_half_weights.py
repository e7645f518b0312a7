"""Training under the policies "bfloat16" and "float16", whose weights are stored in 16 bits."""

import pickle

import h5py
import keras
import ml_dtypes
import numpy as np
import pytest
from keras import layers, ops, optimizers

import demitasse
from demitasse import _engine as engine

# The spacing of the numbers from 1 to 2.
LAST_PLACE = {"bfloat16": 2.0**-7, "float16": 2.0**-10}


@pytest.fixture(params=list(LAST_PLACE))
def half(request, fresh_keras):
    keras.config.set_dtype_policy(request.param)
    return request.param


def host(x):
    return ops.convert_to_numpy(x).astype("float64")


def dot_loss(y_true, y_pred):
    return ops.sum(y_true * y_pred)


def one_layer(optimizer, start="zeros", units=2, **options):
    dense = layers.Dense(units, use_bias=False, kernel_initializer=start)
    model = keras.Sequential([keras.Input((1,)), dense])
    model.compile(optimizer, dot_loss, **options)
    return model


def rounded(x, dtype, step=0):
    x, key = ops.convert_to_tensor(x, "float32"), ops.array([1, 2])
    return host(engine.round_stochastically(x, dtype, key, ops.array(step)))


def test_stochastic_rounding_gives_a_neighbour_and_is_right_on_average(half):
    least = 2.0**-24 if half == "float16" else 2.0**-40
    place = np.array([1, 0.5, -1, 64, 0, 0]) * LAST_PLACE[half]
    low = np.array([1, 1 - place[1], -1.5, 96, 129 * least, -130 * least])
    place[4:] = least, -least
    shares = np.array([0.25, 0.9, 0.5, 0.01, 0.3, 0.7])
    steps = (rounded(np.tile(low + shares * place, (20000, 1)), half) - low) / place
    assert set(steps.flat) == {0, 1}
    np.testing.assert_allclose(steps.mean(0), shares, atol=0.012)


def test_stochastic_rounding_keeps_every_number_that_needs_none(half):
    with np.errstate(invalid="ignore"):
        numbers = np.arange(2**16, dtype="uint16").view(getattr(ml_dtypes, half, half))
        numbers = numbers.astype("float32")
    numbers = numbers[~(np.abs(numbers) < 2.0**-119)]  # Their spacing is a float32 subnormal.
    numbers = np.append(numbers, np.array([0, 0x7FFFFFFF, 0xFFFFFFFF], "uint32").view("float32"))
    np.testing.assert_array_equal(rounded(numbers, half, 7), numbers)


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("gradient", [0.5, 2.0**-12])
def test_with_a_steady_gradient_each_adam_step_is_one_learning_rate(half, gradient, eagerly):
    model = one_layer(optimizers.Adam(2.0**-7, epsilon=1e-12), run_eagerly=eagerly)
    for _ in range(4):
        model.train_on_batch(np.ones((1, 1)), np.array([[gradient, -gradient]]))
    assert model.weights[0].dtype == half
    np.testing.assert_allclose(host(model.weights[0]), [[-(2.0**-5), 2.0**-5]], rtol=0.01)


class OwnOptimizer(optimizers.Optimizer):
    def build(self, variables):
        super().build(variables)
        self.squares = [keras.Variable("zeros", v.shape, v.dtype) for v in variables]

    def update_step(self, gradient, variable, learning_rate):
        squares = self.squares[self._get_variable_index(variable)]
        squares.assign_add(ops.square(ops.cast(gradient, variable.dtype)))
        variable.assign_sub(learning_rate * gradient / ops.sqrt(squares))


def for_each_weight(rate):
    return optimizers.MultiOptimizer(
        optimizers.OptimizerMap(optimizers.Adam(rate), {"bias": optimizers.Lion(rate)})
    )


# Each moves a weight by about `rate` a step, given gradients near 1e-4.
OPTIMIZERS = {
    "Adadelta": lambda rate: optimizers.Adadelta(rate * 1e4),
    "Adafactor": optimizers.Adafactor,
    "Adagrad": lambda rate: optimizers.Adagrad(rate * 10, 0.0, 1e-12),
    "Adam": lambda rate: optimizers.Adam(rate, amsgrad=True),
    "AdamW": lambda rate: optimizers.AdamW(rate, weight_decay=0.2),
    "Adamax": optimizers.Adamax,
    "Lamb": optimizers.Lamb,
    "Lion": optimizers.Lion,
    "Muon": optimizers.Muon,
    "Nadam": optimizers.Nadam,
    "RMSprop": lambda rate: optimizers.RMSprop(rate, momentum=0.5, centered=True),
    "ScheduleFreeAdamW": lambda rate: optimizers.ScheduleFreeAdamW(rate * 2),
    "SGD": lambda rate: optimizers.SGD(rate * 1e3, 0.9, True),
    "own": OwnOptimizer,
    "several": for_each_weight,
    "decay": lambda rate: optimizers.SGD(1e-6, weight_decay=rate * 1e6),
    "clipnorm": lambda rate: optimizers.SGD(rate * 1e5, clipnorm=1e-4),
    "global_clipnorm": lambda rate: optimizers.SGD(rate * 1e5, global_clipnorm=1e-4),
    "clipvalue": lambda rate: optimizers.SGD(rate * 1e8, clipvalue=1e-8),
    "accumulation": lambda rate: optimizers.Adam(rate * 2, gradient_accumulation_steps=3),
    "average": lambda rate: optimizers.Adam(rate * 2, use_ema=True, ema_overwrite_frequency=150),
    "fixed_scale": lambda rate: optimizers.SGD(rate * 1e8, loss_scale_factor=1e4),
    "dynamic_scale": lambda rate: optimizers.LossScaleOptimizer(optimizers.SGD(rate * 1e8), 1e4),
}


def moved(optimizer, dtype, steps, wrap=demitasse.jit):
    """How far a matrix and a vector go. Their values and gradients are exact in every type."""
    random = np.random.default_rng(0)
    shapes = {"kernel": (16, 16), "bias": (256,)}
    starts = [1.5 + random.integers(0, 8, shape) / 64 for shape in shapes.values()]
    weights = [keras.Variable(x, dtype=dtype, name=n) for x, n in zip(starts, shapes, strict=True)]
    gradients = [ops.cast(random.integers(4, 9, x.shape) * 2.0**-16, dtype) for x in starts]
    optimizer.build(weights)
    step = wrap(lambda: optimizer.apply(gradients, weights))
    for _ in range(steps):
        step()
    optimizer.finalize_variable_values(weights)
    assert [w.dtype for w in weights] == [dtype, dtype]
    assert not {v.dtype for v in optimizer.variables} & set(LAST_PLACE)
    return np.concatenate([(host(w) - x).ravel() for w, x in zip(weights, starts, strict=True)])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_updates_below_the_last_place_add_up_as_in_float32(half, name):
    place = LAST_PLACE[half]
    got, want = (moved(OPTIMIZERS[name](place / 16), dtype, 200) for dtype in (half, "float32"))
    assert np.abs(want).mean() > place
    assert np.abs(got - want).max() < 4 * place
    assert abs((got - want).mean()) < 0.5 * place  # As rounding the exact result once might.


def test_ftrl_which_computes_each_weight_afresh(half):
    got, want = (moved(optimizers.Ftrl(0.1), dtype, 20) for dtype in (half, "float32"))
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("name", ["AdamW", "accumulation", "dynamic_scale"])
def test_eager_steps_round_as_compiled_ones_do(half, name):
    make, rate = OPTIMIZERS[name], LAST_PLACE[half] / 4
    eager, compiled = moved(make(rate), half, 9, lambda step: step), moved(make(rate), half, 9)
    assert np.mean(eager == compiled) > 0.98  # A tie with its threshold may go either way.
    assert np.mean(eager != 0) > 0.9


def test_stateless_apply(half):
    weight, adam = keras.Variable(np.ones(4096), dtype=half), optimizers.Adam(1e-4)
    adam.build([weight])
    (after,), _ = adam.stateless_apply(adam.variables, [ops.ones(4096, half)], [weight.value])
    assert after.dtype == half and (host(weight) == 1).all()
    np.testing.assert_allclose(1 - host(after).mean(), 1e-4, rtol=0.25)


def test_the_average_adds_up_though_validation_swaps_it_in(half):
    place = LAST_PLACE[half]
    model = one_layer(optimizers.SGD(0.0, use_ema=True, ema_momentum=0.99), "ones")
    data = np.ones((1, 1)), np.ones((1, 2))
    model.train_on_batch(*data)
    model.weights[0].assign(np.full((1, 2), 1 + 8 * place))
    swap = keras.callbacks.SwapEMAWeights()
    model.fit(*data, epochs=20, validation_data=data, callbacks=[swap], verbose=0)
    np.testing.assert_allclose(
        host(model.optimizer.variables[-1]), 1 + 8 * place * (1 - 0.99**20), atol=1e-5
    )


@pytest.mark.parametrize("renorm", [False, True])
def test_moving_statistics_add_up(half, renorm):
    norm = layers.BatchNormalization(momentum=0.999, moving_mean_initializer="ones", renorm=renorm)
    x = ops.array([[0.0], [2.5]])
    norm(x)
    step = demitasse.jit(lambda: norm(x, training=True))
    for i in range(400):
        step() if i % 40 else norm(x, training=True)
    assert {v.dtype for v in norm.weights} == {half}
    share = 1 - 0.999**400
    variance = (1 + 0.25 * share) ** 2 if renorm else 1 + 0.5625 * share
    got = np.concatenate([host(norm.moving_mean), host(norm.moving_variance)])
    np.testing.assert_allclose(got, [1 + 0.25 * share, variance], atol=LAST_PLACE[half])

    norm = pickle.loads(pickle.dumps(norm))
    norm.moving_mean.assign([-1.0])
    norm(x, training=True)
    np.testing.assert_allclose(host(norm.moving_mean), -0.99775, atol=LAST_PLACE[half] / 4)


def test_a_moving_variance_beyond_float16_is_reported():
    keras.config.set_dtype_policy("float16")
    model = keras.Sequential([keras.Input((1,)), layers.BatchNormalization(momentum=0, name="bn")])
    model.compile("sgd", "mse")
    with pytest.warns(demitasse.NumericsWarning, match=r"bn/moving_variance.*1e\+06.*float32"):
        model.fit(np.array([[-1e3], [1e3]]), np.zeros((2, 1)), verbose=0)


def test_normalization_adapts_in_float32(half):
    x, norm = np.array([[100000.0], [100512.0]], "float32"), layers.Normalization()
    norm.adapt(x)
    np.testing.assert_array_equal(host(norm(x)), [[-1], [1]])


@ops.custom_gradient
def straight_through(x):
    return ops.round(x * 64) / 64, lambda upstream: upstream * (1 + 0 * x)


def branching(x):
    return ops.cond(ops.sum(x) > -1e3, lambda: ops.tanh(x) * x, lambda: ops.zeros_like(x))


def looping(x):
    return ops.while_loop(lambda x: ops.max(x) < 1e3, lambda x: ops.sin(x) * 0.5, x, 3)


STACKS = {
    "convolutions": lambda: [
        layers.Conv1D(4, 3, activation="gelu"),
        layers.BatchNormalization(),
        layers.DepthwiseConv1D(2),
        layers.MaxPooling1D(2, 1),
        layers.Conv1DTranspose(2, 2),
        layers.AveragePooling1D(2),
    ],
    "recurrent": lambda: [
        layers.LSTM(3, return_sequences=True),
        layers.GRU(3, return_sequences=True),
        layers.SimpleRNN(3),
    ],
    "control flow": lambda: [
        layers.Dense(3),
        *(layers.Lambda(f, (6, 3)) for f in (straight_through, branching, looping)),
        layers.LayerNormalization(),
        layers.Softmax(),
    ],
}


@pytest.mark.parametrize("name", STACKS)
def test_float16_gradients_do_not_underflow(name):
    x = np.random.default_rng(0).integers(-8, 9, (4, 6, 2)) / 8

    def gradients(dtype, scale, weights=None):
        keras.config.set_dtype_policy(dtype)
        model = keras.Sequential([keras.Input(x.shape[1:]), *STACKS[name]()])
        model.set_weights(weights or model.get_weights())
        weights = model.get_weights()

        def loss(x):
            return ops.sum(ops.cast(model(x, training=True), "float32") ** 3) * scale

        found = demitasse.jit(demitasse.value_and_grad(loss, model.trainable_weights))(x)[1]
        return np.concatenate([host(g).ravel() for g in found]) / scale, weights

    got, weights = gradients("float16", 2.0**-40)
    want, _ = gradients("float32", 1, weights)
    assert np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want)


@pytest.mark.parametrize("eagerly", [False, True])
def test_fit_in_float16_needs_no_loss_scale(eagerly):
    keras.config.set_dtype_policy("float16")
    model = one_layer(optimizers.SGD(2.0**30), run_eagerly=eagerly)
    model.fit(np.ones((1, 1)), np.array([[2.0**-32, -(2.0**-31)]]), verbose=0)
    assert type(model.optimizer) is optimizers.SGD
    np.testing.assert_array_equal(host(model.weights[0]), [[-0.25, 0.5]])


def test_a_restored_model_goes_on_bit_for_bit(half, tmp_path):
    model = one_layer(optimizers.AdamW(1e-4), "ones", 64)
    model.compile(model.optimizer, "mse")
    data = np.ones((8, 1)), np.zeros((8, 64))
    model.fit(*data, 1, verbose=0)
    model.save(tmp_path / "model.keras")
    restored = keras.models.load_model(tmp_path / "model.keras")
    for each in (model, restored):
        each.fit(*data, 1, verbose=0)
    np.testing.assert_array_equal(host(restored.weights[0]), host(model.weights[0]))


def test_a_file_with_16_bit_optimizer_state_restores_it(half, tmp_path):
    """Other backends write such files."""
    path, model = tmp_path / "model.weights.h5", one_layer(optimizers.Adam())
    model.optimizer.build(model.trainable_weights)
    model.save_weights(path)
    state = [np.array(7, "int32"), np.array(0.5, "float32")]
    state += [np.array([[x, 2 * x]], getattr(ml_dtypes, half, half)) for x in (0.25, 3)]
    with h5py.File(path, "r+") as file:
        group = file["optimizer/vars"]
        assert len(group) == len(state)
        for i, value in enumerate(state):
            del group[str(i)]
            group[str(i)] = value
            if value.dtype.name == "bfloat16":
                group[str(i)].attrs["dtype"] = "bfloat16"
    model.load_weights(path)
    for variable, value in zip(model.optimizer.variables, state, strict=True):
        np.testing.assert_array_equal(host(variable), value.astype("float64"))


def test_a_legacy_file_gives_back_its_weights(half, tmp_path):
    model = one_layer(optimizers.Adam(0.25), "ones")
    model.compile(model.optimizer, keras.losses.MeanSquaredError())
    model.train_on_batch(np.ones((1, 1)), np.zeros((1, 2)))
    model.save(tmp_path / "model.h5")
    restored = keras.models.load_model(tmp_path / "model.h5")
    np.testing.assert_array_equal(host(restored.weights[0]), host(model.weights[0]))
