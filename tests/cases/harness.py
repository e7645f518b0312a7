"""Helpers for the cases: references in float64 NumPy, and gradients read from one SGD step."""

import sys
import time

import keras
import numpy as np
from keras import layers, ops

F16, BF16 = "float16", "bfloat16"
POLICY = {F16: "mixed_float16", BF16: "mixed_bfloat16"}
ROUNDOFF = {F16: 2.0**-11, BF16: 2.0**-8}  # relative error of one rounding


def brief(error):
    lines = [s.strip() for s in str(error).splitlines() if s.strip()]
    text = " ".join(lines).replace("\x1b[1m", "").replace("\x1b[0m", "")
    if isinstance(error, AssertionError):
        return text
    if len(text) > 420:
        text = text[:150] + " ... " + text[-270:]
    return f"{type(error).__name__}: {text}"


def under(dtypes, body):
    """Run body(dtype) under each dtype's policy; report every one that fails."""
    before = keras.config.dtype_policy()
    failures = []
    for dtype in dtypes:
        keras.config.set_dtype_policy(POLICY[dtype])
        try:
            body(dtype)
        except Exception as error:
            failures.append(f"[{dtype}] {brief(error)}")
        finally:
            keras.config.set_dtype_policy(before)
    assert not failures, " ".join(failures)


def host(x):
    if not isinstance(x, np.ndarray):
        x = ops.convert_to_numpy(ops.cast(x, "float32"))
    return np.array(x).astype("float64")


def f32(x):
    return np.asarray(x, "float32")


def tensor(x, dtype):
    return ops.cast(ops.convert_to_tensor(f32(x)), dtype)


def eighths(seed, *shape):
    """Multiples of 1/8 in [-1, 1]: exact in both 16-bit formats."""
    return np.random.default_rng(seed).integers(-8, 9, shape) / 8.0


def close(what, got, want, tol):
    """The worst error is at most tol times the largest expected magnitude."""
    got, want = host(got), np.asarray(want, "float64")
    assert got.shape == want.shape, f"{what}: shape {got.shape}, want {want.shape}"
    error = np.where(np.isfinite(got), np.abs(got - want), np.inf)
    at = np.argmax(error)
    assert error.flat[at] <= tol * np.abs(want).max(), (
        f"{what}: got {got.flat[at]:.6g}, want {want.flat[at]:.6g}"
    )


def dot_loss(y_true, y_pred):
    """Makes y_true the gradient that arrives at the model's output."""
    y_pred = ops.cast(y_pred, "float32")
    # The where() makes the gradient wait for the forward pass, as a real loss
    # does; without it TensorFlow sometimes updates a weight before reading it.
    return ops.sum(ops.where(ops.isnan(y_pred), 0.0, y_true) * y_pred)


class Probe(layers.Layer):
    """Adds a float32 zero to each input element, exposing the input gradient."""

    def __init__(self, shape):
        super().__init__(dtype="float32")
        self.zero = self.add_weight(shape=shape, initializer="zeros")

    def call(self, x):
        return x + self.zero


def train_once(stack, x, dy, weights=()):
    """Returns the output, then the gradients of the input and of each weight."""
    probe = Probe(x.shape)
    model = keras.Sequential([keras.Input(batch_shape=x.shape), probe, *stack])
    for variable, value in zip(model.trainable_weights[1:], weights, strict=False):
        variable.assign(f32(value))
    y = host(model.predict_on_batch(f32(x)))
    model.compile(keras.optimizers.SGD(1.0), dot_loss, auto_scale_loss=False)
    before = [host(v) for v in model.trainable_weights]
    model.train_on_batch(f32(x), f32(dy))
    return y, [b - host(v) for b, v in zip(before, model.trainable_weights, strict=False)]


def slopes(reference, args, dy, h=1e-6):
    """float64 central differences of sum(reference(*args) * dy)."""
    args = [np.array(a, "float64") for a in args]
    result = []
    for a in args:
        g = np.zeros_like(a)
        for i in range(a.size):
            kept = a.flat[i]
            a.flat[i] = kept + h
            up = np.sum(reference(*args) * dy)
            a.flat[i] = kept - h
            g.flat[i] = (up - np.sum(reference(*args) * dy)) / (2 * h)
            a.flat[i] = kept
        result.append(g)
    return result


def check_layers(make, reference, x, weights=(), dtypes=(F16, BF16), roundings=4):
    """Output and all gradients of make()'s layers against a NumPy function."""
    want = reference(x, *weights)
    dy = eighths(99, *want.shape)
    want_grads = slopes(reference, [x, *weights], dy)

    def body(dtype):
        y, grads = train_once(make(), x, dy, weights)
        tol = roundings * ROUNDOFF[dtype]
        close("output", y, want, tol)
        assert len(grads) == len(want_grads), "wrong number of gradients"
        for i, (got, right) in enumerate(zip(grads, want_grads, strict=False)):
            close(f"weight {i - 1} gradient" if i else "input gradient", got, right, tol)

    under(dtypes, body)


def patches(x, size, strides=(1, 1)):
    """NHWC -> (n, row, col, channel, kernel row, kernel col), no padding."""
    view = np.lib.stride_tricks.sliding_window_view(x, size, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1]]


def depthwise(x, w, strides):
    y = np.einsum("nrcipq,pqim->nrcim", patches(x, w.shape[:2], strides), w)
    return y.reshape(*y.shape[:3], -1)


def softmax(z):
    e = np.exp(z - z.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def run(namespace):
    """Run the case_* functions named on the command line, or all, and exit with the verdict."""
    cases = {name[5:]: case for name, case in namespace.items() if name.startswith("case_")}
    names, failed = sys.argv[1:] or list(cases), 0
    for name in names:
        try:
            cases[name]()
            print(name, "ok", flush=True)
        except Exception as error:
            failed += 1
            print(name, "FAIL", brief(error), flush=True)
    print(f"{len(names) - failed} passed, {failed} failed")
    sys.exit(1 if failed else 0)
