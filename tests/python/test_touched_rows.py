"""Work that costs the rows that it touches: embedding steps, and loops that fill a buffer."""

import re

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers

import demitasse

RANDOM = np.random.default_rng(0)
ROWS, WIDTH = 4001, 8
IDS = RANDOM.integers(0, 40, (3, 16, 2)) * 100  # With repeats, and the first and the last row.
IDS[:, 0] = 0, ROWS - 1
SLOPES = RANDOM.normal(size=(3, 16, 2, WIDTH)).astype("float32")


def plan_of(model):
    [(_, compiled)] = model.train_function._step._global_step._programs._latest_first()
    text = compiled.program.describe()
    return text[text.rindex("arena of") :]


def arena_bytes(model):
    return int(re.search(r"arena of (\d+)", plan_of(model))[1])


def passes_over_table(model):
    return len(re.findall(rf"\[({ROWS * WIDTH}|{ROWS},{WIDTH})\] by", plan_of(model)))


def dot(slopes, y):
    return ops.sum(slopes * y, (1, 2))


def lookup(optimizer, shared=False, **options):
    ids, table = keras.Input((2,), dtype="int32"), layers.Embedding(ROWS, WIDTH)
    y = ops.stack([table(ids[:, 0]), table(ids[:, 1])], 1) if shared else table(ids)
    model = keras.Model(ids, y)
    model.compile(optimizer, dot, **options)
    return model


def sgd(g, w, state, step):
    return w - 0.1 * g


def clipped_sgd(g, w, state, step):
    return w - 0.1 * g * 0.5 / max(np.linalg.norm(g), 0.5)


def momentum(g, w, state, step):
    state["m"] = 0.9 * state.get("m", 0) - 0.1 * g
    return w + state["m"]


def adagrad(g, w, state, step):
    state["sum"] = state.get("sum", 0.1) + g * g
    return w - 0.1 * g / np.sqrt(state["sum"] + 1e-7)


def adam(g, w, state, step):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * g * g
    rate = 0.1 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return w - rate * state["m"] / (np.sqrt(state["v"]) + 1e-7)


def adamw(g, w, state, step):
    return adam(g, w * (1 - 0.1 * 0.2), state, step)


CASES = {
    "sgd": (lambda: optimizers.SGD(0.1), sgd, False),
    "clipnorm": (lambda: optimizers.SGD(0.1, clipnorm=0.5), clipped_sgd, False),
    "global_clipnorm": (lambda: optimizers.SGD(0.1, global_clipnorm=0.5), clipped_sgd, False),
    "loss scale": (lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1)), sgd, False),
    "adagrad": (lambda: optimizers.Adagrad(0.1), adagrad, False),
    "momentum": (lambda: optimizers.SGD(0.1, 0.9), momentum, True),
    "adam": (lambda: optimizers.Adam(0.1), adam, True),
    "adamw": (lambda: optimizers.AdamW(0.1, 0.2), adamw, True),
}


@pytest.mark.parametrize("shared", [False, True], ids=["once", "twice"])
@pytest.mark.parametrize("case", CASES)
def test_a_step_gives_the_dense_result_without_a_dense_gradient(case, shared):
    make, rule, moves_all_rows = CASES[case]
    model = lookup(make(), shared)
    want, state = model.get_weights()[0].astype("float64"), {}
    for step, (ids, slopes) in enumerate(zip(IDS, SLOPES, strict=True), 1):
        model.train_on_batch(ids, slopes)
        gradient = np.zeros_like(want)
        np.add.at(gradient, ids, slopes / len(ids))
        want = rule(gradient, want, state, step)
    np.testing.assert_allclose(model.get_weights()[0], want, atol=1e-5)
    assert (passes_over_table(model) > 0) == moves_all_rows
    assert arena_bytes(model) < ROWS * WIDTH


def test_rows_that_move_without_a_gradient_wait_for_the_checks_and_stay_in_place():
    model = keras.Sequential([layers.Embedding(50_000, 32)])
    model.compile("adam", "mse")
    model.train_on_batch(np.arange(1024)[:, None], np.ones((1024, 1, 32), "float32"))
    assert arena_bytes(model) < 50_000 * 32


@pytest.mark.parametrize("policy", ["bfloat16", "float16", "mixed_bfloat16", "mixed_float16"])
def test_sgd_passes_over_no_table_of_any_type(policy):
    keras.config.set_dtype_policy(policy)
    compiled, eager = lookup(optimizers.SGD(0.125)), lookup(optimizers.SGD(0.125), run_eagerly=True)
    eager.set_weights(compiled.get_weights())
    before = compiled.get_weights()[0]
    for model in (compiled, eager):
        model.train_on_batch(IDS[0], np.round(SLOPES[0] * 8) / 8)  # Sums are exact.
    np.testing.assert_array_equal(compiled.get_weights()[0], eager.get_weights()[0])
    assert (compiled.get_weights()[0] != before).any() and passes_over_table(compiled) == 0


def test_a_tied_table_and_a_constrained_one_train_as_they_do_eagerly():
    class Tied(layers.Embedding):
        def call(self, ids):
            return ops.matmul(super().call(ids), ops.transpose(self.embeddings))[..., :WIDTH]

    for table in (Tied, lambda *a: layers.Embedding(*a, embeddings_constraint="unit_norm")):
        weights = []
        for run_eagerly in (False, True):
            keras.utils.set_random_seed(0)
            model = keras.Sequential([table(ROWS, WIDTH)])
            model.compile(optimizers.SGD(0.1, 0.9), dot, run_eagerly=run_eagerly)
            for ids, slopes in zip(IDS, SLOPES, strict=True):
                model.train_on_batch(ids, slopes)
            weights.append(model.get_weights()[0])
        np.testing.assert_allclose(*weights, atol=1e-6)


def test_a_failed_step_leaves_the_table_alone():
    model = lookup(optimizers.Adam(0.1))
    model.train_on_batch(IDS[0], SLOPES[0])
    before = [np.array(v) for v in (*model.weights, *model.optimizer.variables)]
    with pytest.raises(IndexError, match=f"{ROWS} is out of range"):
        model.train_on_batch(IDS[0] + 1, SLOPES[0])
    for a, b in zip(before, (*model.weights, *model.optimizer.variables), strict=True):
        np.testing.assert_array_equal(a, b)


def test_sums_of_segments_keep_their_nans_and_drop_ids_out_of_range():
    total = keras.Variable(np.ones((ROWS, WIDTH), "float32"))

    @demitasse.jit
    def step(x, ids, base, scale):
        sums = ops.segment_sum(x, ids, ROWS)
        total.assign_add(sums / ops.segment_sum(ops.ones_like(x), ids, ROWS))
        others = ops.segment_sum(2 * x, ids, ROWS)
        return base + others * scale, ops.sum(ops.exp(others)), ops.min(ops.abs(others) - 1)

    x, ids = SLOPES[0, :4, 0], np.array([7, -1, 7, ROWS + 3])
    scaled, exponentials, least = step(x, ids, np.ones(total.shape, "f4"), np.float32(np.inf))
    want = np.full(total.shape, np.nan)
    want[7] = 1 + (x[0] + x[2]) / 2
    np.testing.assert_allclose(total, want, atol=1e-6)
    np.testing.assert_array_equal(np.isnan(scaled), np.isnan(want))
    assert float(exponentials) == pytest.approx(np.exp(2 * (x[0] + x[2])).sum() + (ROWS - 1) * 8)
    assert float(least) == -1


TURNS = 300


class Fill(layers.Layer):
    """Each row is the tanh of the one before it, plus the input's."""

    def __init__(self, loop):
        super().__init__()
        self.loop = loop
        self.gain = self.add_weight((16,), keras.initializers.Constant(0.5))
        self.scale = self.add_weight((16,), "ones")

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        x = x * self.scale

        def turn(i, out):
            last, own = (ops.slice(y, [0, at, 0], [4, 1, 16]) for y, at in ((out, i - 1), (x, i)))
            return ops.slice_update(out, [0, i, 0], ops.tanh(last * self.gain) + own)

        if self.loop == "fori_loop":
            return ops.fori_loop(1, TURNS, turn, ops.zeros_like(x))
        state = ops.array(1), ops.zeros_like(x)
        return ops.while_loop(
            lambda i, _: i < TURNS, lambda i, out: (i + 1, turn(i, out)), state, TURNS + 20
        )[1]


@pytest.mark.parametrize("loop", ["fori_loop", "while_loop"])
@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-5), ("mixed_bfloat16", 3e-2)])
def test_the_gradient_of_a_loop_that_fills_a_buffer_keeps_no_copies_of_it(loop, policy, tolerance):
    keras.config.set_dtype_policy(policy)
    x, slopes = RANDOM.normal(size=(2, 4, TURNS, 16)).astype("float32")
    model = keras.Sequential([keras.Input(x.shape[1:]), Fill(loop)])
    model.compile(optimizers.SGD(1.0), dot)
    model.train_on_batch(x, slopes)

    def loss(gain, scale):
        row, total = np.zeros((4, 16)), 0
        for i in range(1, TURNS):
            row = np.tanh(row * gain) + x[:, i].astype("float64") * scale
            total += (row * slopes[:, i]).mean(0)
        return total

    gain, scale = model.get_weights()
    for got, (a, b) in ((0.5 - gain, (1e-6, 0)), (1 - scale, (0, 1e-6))):
        want = (loss(0.5 + a, 1 + b) - loss(0.5 - a, 1 - b)) / 2e-6
        np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max())
    assert arena_bytes(model) < 12 * x.nbytes
