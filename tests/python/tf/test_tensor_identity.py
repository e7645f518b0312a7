"""The gradient of an intermediate tensor counts only that tensor's uses."""

import numpy as np
import pytest

import demitasse
from demitasse import tf

VALUES = np.array([0.5, 1.0, 2.0], "float32")


@pytest.fixture(params=["eager", "compiled"])
def run(request):
    def call(function):
        return (tf.function(function) if request.param == "compiled" else function)(
            tf.constant(VALUES)
        )

    return call


ALIASES = {
    "identity": tf.identity,
    "reshape": lambda x: tf.reshape(x, [3]),
    "slice": lambda x: x[:],
    "concat": lambda x: tf.concat([x], 0),
    "split": lambda x: tf.split(x, 1)[0],
    "keras": lambda x: tf.keras.ops.reshape(x, [3]),
    "function": lambda x: tf.function(lambda y: y)(x),
}


@pytest.mark.parametrize("name", ALIASES)
def test_an_op_that_changes_nothing_returns_a_new_tensor(run, name):
    def differentiate(x):
        before = ALIASES[name](x)
        with tf.GradientTape() as tape:
            tape.watch([x, before])
            inside = ALIASES[name](x)
            y = 2 * inside + 10 * x + 100 * before
            with tape.stop_recording():
                paused = ALIASES[name](x)
            y += 1000 * paused
        return tape.gradient(y, [inside, x, before])

    assert [gradient[0] for gradient in run(differentiate)] == [2, 12, 100]


def test_equal_subexpressions_stay_separate(run):
    def differentiate(x):
        watched, unwatched = tf.sin(x), tf.sin(x)
        with tf.GradientTape() as tape:
            tape.watch([x, watched])
            first, second = tf.nn.relu(x), tf.nn.relu(x)
            y = 2 * first + 10 * second + 3 * watched + 20 * unwatched
        return tape.gradient(y, [first, second, x, watched])

    assert [gradient[0] for gradient in run(differentiate)] == [2, 10, 12, 3]


def test_each_read_of_a_variable_is_a_tensor_of_its_own(run):
    weight = tf.Variable(VALUES)

    def differentiate(_):
        with tf.GradientTape() as tape:
            first, second = weight.read_value(), tf.identity(weight)
            y = 2 * first + 10 * second + 100 * weight
        return tape.gradient(y, [first, second, weight])

    assert [gradient[0] for gradient in run(differentiate)] == [2, 10, 112]


def test_a_snapshot_from_before_the_tape_is_a_constant(run):
    weight = tf.Variable(VALUES)

    def differentiate(_):
        snapshot = tf.identity(weight)
        with tf.GradientTape() as tape:
            y = 2 * weight + 10 * snapshot
        return tape.gradient(y, weight)

    assert run(differentiate)[0] == 2


def test_a_read_after_an_assignment_in_a_branch_has_a_gradient(run):
    weight = tf.Variable(VALUES)

    def differentiate(x):
        with tf.GradientTape() as tape:
            y = tf.cond(x[0] > 0, lambda: 3 * weight.assign_add(x), lambda: x)
        return tape.gradient(y, weight)

    assert run(differentiate)[0] == 3


def test_value_and_grad_inside_a_tape_counts_each_read_once(run):
    weight = tf.Variable(2.0)

    def differentiate(_):
        with tf.GradientTape() as tape:
            y = 10 * weight + demitasse.value_and_grad(lambda: weight**3, [weight])()[1][0]
        return tape.gradient(y, weight)

    assert run(differentiate) == 10 + 12


def test_watching_a_tensor_again_does_not_double_its_gradient(run):
    def differentiate(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch([x, x])
                outer.watch(x)
                y = 3 * x
        return outer.gradient(y, x), inner.gradient(y, x)

    assert [gradient[0] for gradient in run(differentiate)] == [3, 3]


def test_uses_before_watch_count_only_if_the_tensor_was_on_the_tape(run):
    weight = tf.Variable(VALUES)

    def differentiate(x):
        with tf.GradientTape() as tape:
            unrecorded, recorded = tf.sin(x), tf.sin(weight)
            y = 10 * unrecorded + 10 * recorded
            tape.watch([unrecorded, recorded])
            y += 2 * unrecorded + 2 * recorded
        return tape.gradient(y, [unrecorded, recorded])

    assert [gradient[0] for gradient in run(differentiate)] == [2, 12]


def test_padding_that_a_convolution_absorbs_is_a_source(run):
    def differentiate(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            padded = tf.pad(x[None, :, None], [[0, 0], [1, 1], [0, 0]])
            y = tf.nn.conv1d(padded, tf.ones([3, 1, 1]), 1, "VALID")
        return tape.gradient(y, padded)

    assert np.ravel(run(differentiate)).tolist() == [1, 2, 3, 2, 1]


def test_a_stopped_tensor_is_not_on_the_tape(run):
    weight = tf.Variable(VALUES)

    def differentiate(_):
        with tf.GradientTape() as tape:
            stopped = tf.stop_gradient(weight * 2)
            y = stopped * weight
        return tape.gradient(y, stopped)

    assert run(differentiate) is None


def test_forward_mode_gives_a_hessian_vector_product(run):
    weight = tf.Variable(VALUES)

    def multiply(vector):
        with tf.autodiff.ForwardAccumulator(weight, vector) as accumulator:
            with tf.GradientTape() as tape:
                y = weight**3
            gradient = tape.gradient(y, weight)
        return accumulator.jvp(gradient)

    np.testing.assert_allclose(run(multiply), 6 * VALUES**2, rtol=1e-6)


def differentiate_subgraph_result(call_subgraph, weight, x, is_watched):
    with tf.GradientTape() as tape:
        recorded, unrecorded = call_subgraph(lambda y: (y * weight, y * 5), x)
        tape.watch([unrecorded] * is_watched)
        y = recorded + 7 * unrecorded
    return tape.gradient(y, unrecorded, unconnected_gradients="zero")


def test_an_unrecorded_result_of_a_function_must_be_watched(run):
    arguments = (lambda body, x: tf.function(body)(x), tf.Variable(VALUES))
    with pytest.raises(NotImplementedError, match=r"float32\[3\] is a result of a `tf.function`"):
        run(lambda x: differentiate_subgraph_result(*arguments, x, False))
    assert run(lambda x: differentiate_subgraph_result(*arguments, x, True))[0] == 7


def test_an_unrecorded_result_of_a_branch_has_no_gradient_eagerly():
    def call_branch(body, x):
        return tf.cond(tf.constant(True), lambda: body(x), lambda: body(x))

    arguments = (call_branch, tf.Variable(VALUES), tf.constant(VALUES), False)
    assert differentiate_subgraph_result(*arguments)[0] == 0
    with pytest.raises(NotImplementedError, match=r"Call `tape\.watch`"):
        tf.function(lambda: differentiate_subgraph_result(*arguments))()


def test_a_tensor_that_is_watched_after_its_last_use_is_rejected_as_a_source(run):
    weight = tf.Variable(VALUES)

    def differentiate(x, source_name):
        with tf.GradientTape() as tape:
            y, unused = x * weight, weight * 2
            tape.watch([x, unused])
        return tape.gradient(y, {"x": x, "unused": unused, "weight": weight}[source_name])

    with pytest.raises(NotImplementedError, match="was used before `watch`"):
        run(lambda x: differentiate(x, "x"))
    assert run(lambda x: differentiate(x, "unused")) is None
    assert run(lambda x: differentiate(x, "weight"))[0] == VALUES[0]


def test_a_tensor_with_a_recorded_use_before_its_watch_is_rejected_as_a_source(run):
    weight = tf.Variable(VALUES)

    def differentiate(x, is_recorded):
        with tf.GradientTape() as tape:
            earlier = x * (weight if is_recorded else 3.0)
            tape.watch(x)
            y = earlier + 10 * x
        return tape.gradient(y, x)

    with pytest.raises(NotImplementedError, match="was used before `watch`"):
        run(lambda x: differentiate(x, True))
    assert run(lambda x: differentiate(x, False))[0] == 10
