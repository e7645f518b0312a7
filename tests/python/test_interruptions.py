"""A loop, a build or a save that is cut short leaves the model and its files whole."""

import contextlib
import os
import signal
import threading

import keras
import numpy as np
import pytest
from keras import layers, ops, optimizers

import demitasse
from linear_model import RATE, START, X, Y, assert_close, descend, kernel, linear


@contextlib.contextmanager
def signalled(number, handler):
    """Sends this process the signal once the block has had time to begin a loop."""
    before = signal.signal(number, handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), number))
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(number, before)


def halve(x):
    return ops.while_loop(lambda v: ~(v < 1), lambda v: (v / 2,), (x,))[0]


def nested(x):
    return ops.cond(x != 0, lambda: ops.fori_loop(0, 9, lambda _, v: halve(v), x), lambda: x)


@pytest.mark.parametrize("loop", [halve, nested])
def test_ctrl_c_ends_a_compiled_loop_and_no_variable_changes(loop):
    calls = keras.Variable(0)
    step = demitasse.jit(lambda x: (calls.assign_add(1), loop(x))[1])
    assert float(step(np.float32(6))) == 0.75
    with signalled(signal.SIGINT, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        step(np.float32("nan"))
    assert float(step(np.float32(5))) == 0.625 and int(calls) == 2


def test_a_signals_handler_may_use_the_variables_of_a_running_loop():
    start = keras.Variable(6.0)
    step = demitasse.jit(lambda: halve(start.value))
    step()
    start.assign(np.nan)
    with signalled(signal.SIGUSR1, lambda *_: start.assign(5.0)):
        assert float(step()) == 0.625


def failing_once(error, skipped=0):
    """Makes a function raise, after `skipped` calls."""
    plan = [error, *[None] * skipped]

    def wrap(function):
        def wrapped(*args, **kwargs):
            if plan and (due := plan.pop()):
                raise due
            return function(*args, **kwargs)

        return wrapped

    return wrap


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("wrap", [lambda inner: inner, optimizers.LossScaleOptimizer])
def test_an_optimizer_whose_build_was_cut_short_builds_again(wrap, error):
    def make():
        return linear(wrap(inner := optimizers.Adam(0.1))), inner

    (model, adam), (undisturbed, _) = make(), make()
    adam.add_variable = failing_once(error, skipped=1)(adam.add_variable)
    with pytest.raises(error):
        model.train_on_batch(X, Y)
    for each in (model, undisturbed):
        each.train_on_batch(X, Y)
    assert len(model.optimizer.variables) == len(undisturbed.optimizer.variables)
    np.testing.assert_array_equal(kernel(model), kernel(undisturbed))


@pytest.mark.parametrize("method", ["add_weight", "bias_initializer"])
def test_a_layer_whose_build_was_cut_short_has_each_weight_once(method):
    class Net(keras.Model):
        def call(self, x):
            return self.dense(x)

    model = Net()
    model.dense = layers.Dense(2, kernel_initializer=keras.initializers.Constant(START))
    wrap = failing_once(KeyboardInterrupt, skipped=int(method == "add_weight"))
    setattr(model.dense, method, wrap(getattr(model.dense, method)))
    model.compile(optimizers.SGD(RATE), "mse")
    with pytest.raises(KeyboardInterrupt):
        model.train_on_batch(X, Y)
    model.train_on_batch(X, Y)
    assert len(model.weights) == 2
    assert_close(kernel(model), descend(1, len(X)))


def save(model, path):
    if "weights" in path.name:
        model.save_weights(path, max_shard_size=1 if path.suffix == ".json" else None)
    else:
        model.save(path, zipped=bool(path.suffix))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.weights.json", "unzipped"])
def test_a_failed_save_changes_no_file(tmp_path, name):
    model = linear()
    save(model, tmp_path / name)
    before = contents(tmp_path)
    model.set_weights([2 * START])
    model.layers[1].save_own_variables = failing_once(OSError)(model.layers[1].save_own_variables)
    with pytest.raises(OSError):
        save(model, tmp_path / name)
    assert contents(tmp_path) == before
    save(model, tmp_path / name)
    assert contents(tmp_path).keys() == before.keys()
    if "weights" in name:
        (again := linear()).load_weights(tmp_path / name)
    else:
        again = keras.saving.load_model(tmp_path / name)
    assert_close(kernel(again), 2 * START)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
def test_a_killed_save_leaves_the_earlier_file(tmp_path, name):
    model = linear()
    save(model, tmp_path / name)
    if (child := os.fork()) == 0:
        try:
            model.layers[1].save_own_variables = lambda _: os.kill(os.getpid(), signal.SIGKILL)
            save(model, tmp_path / name)
        finally:
            os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    model.set_weights([2 * START])
    model.load_weights(tmp_path / name)
    assert_close(kernel(model), START)


@pytest.mark.parametrize("write", [save, demitasse.export])
def test_a_save_keeps_a_link_and_the_files_permissions(tmp_path, write):
    file, link = tmp_path / "file.keras", tmp_path / "link.keras"
    file.touch(0o600)
    link.symlink_to(file)
    write(linear(), link)
    assert link.is_symlink() and file.stat().st_size > 0 and file.stat().st_mode & 0o777 == 0o600
