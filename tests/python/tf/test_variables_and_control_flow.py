"""Variables, modules, `TensorArray`, control flow and custom gradients, by TensorFlow's rules."""

import types

import numpy as np
import pytest

from demitasse import tf


@pytest.fixture(params=["eager", "compiled"])
def wrap(request):
    return tf.function if request.param == "compiled" else lambda function: function


def test_a_variable_keeps_64_bits(wrap):
    total, count = tf.Variable(np.float64(1)), tf.Variable(2**40)

    @wrap
    def step():
        total.assign_add(1e-12)
        count.assign_sub(1)

    step()
    assert (total.numpy(), count.numpy()) == (1 + 1e-12, 2**40 - 1)


def test_an_update_must_have_the_shape_and_the_kind_of_its_variable():
    floats, integers = tf.Variable([1.0, 2.0]), tf.Variable([1, 2])
    with pytest.raises(ValueError, match=r"delta of shape \(\)"):
        floats.assign_add(1.0)
    with pytest.raises(ValueError, match=r"value of shape \(1,\)"):
        floats.assign([1.0])
    with pytest.raises(TypeError, match="cannot take float32"):
        integers.assign([1.5, 2.5])
    with pytest.raises(IndexError):
        floats.scatter_nd_add([[-1]], [1.0])


def test_a_variable_of_unknown_length_grows():
    values = tf.Variable([1.0], shape=[None])
    add_up = tf.function(lambda: tf.reduce_sum(values))
    assert add_up() == 1
    values.assign(tf.concat([values, [2.0]], 0))
    assert add_up() == 3


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        *[("add", [17, 12, 16]), ("sub", [7, 12, 8]), ("mul", [72, 12, 48]), ("div", [2, 12, 3])],
        *[("min", [2, 12, 4]), ("max", [12, 12, 12])],
    ],
)
def test_scatter_methods_combine_repeated_indices(wrap, method, expected):
    variable = tf.Variable([12.0] * 3)
    delta = types.SimpleNamespace(values=[2.0, 3.0, 4.0], indices=[0, 0, 2])
    wrap(lambda: getattr(variable, f"scatter_{method}")(delta))()
    assert variable.numpy().tolist() == expected


def test_a_slice_of_a_layers_weight_is_assignable(wrap):
    layer = tf.keras.layers.Dense(2, kernel_initializer="zeros")
    layer.build((None, 2))
    wrap(lambda row: layer.kernel[row, 1:].assign([5.0]))(tf.constant(1))
    assert layer.kernel.numpy().tolist() == [[0, 0], [0, 5]]


def test_no_gradient_passes_through_an_assignment(wrap):
    variable = tf.Variable(0.0)

    @wrap
    def differentiate(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = variable.assign(x) * x
        return tape.gradient(y, x)

    assert differentiate(tf.constant(3.0)) == 3


def test_a_module_lists_its_variables_depth_first():
    class ResidualBlock(tf.Module):
        pass

    root = ResidualBlock()
    root.a, root.b, root.a.inner = tf.Module(), tf.Module(), tf.Module()
    root.z, root.a.inner.w, root.b.w = map(tf.Variable, (0, 1, 2))
    assert [int(x) for x in root.variables] == [0, 1, 2]
    assert root.name == "residual_block"


def test_a_write_in_a_branch_that_is_not_taken_has_no_effect():
    @tf.function
    def write_one_element(writes_first):
        array = tf.TensorArray(tf.float32, 2)
        return tf.cond(
            writes_first, lambda: array.write(0, 1.0), lambda: array.write(1, 2.0)
        ).stack()

    assert write_one_element(tf.constant(False)).tolist() == [0, 2]
    assert write_one_element(tf.constant(True)).tolist() == [1, 0]


@pytest.mark.filterwarnings("error")  # It must not fall back to eager execution.
def test_a_compiled_loop_fills_and_differentiates_an_array():
    @tf.function
    def differentiate(x, count):
        with tf.GradientTape() as tape:
            tape.watch(x)
            _, _, array = tf.while_loop(
                lambda i, *_: i < count,
                lambda i, power, array: (i + 1, power * x, array.write(i, power)),
                (0, x, tf.TensorArray(tf.float32, 4)),
                maximum_iterations=4,
            )
            powers = array.stack()
        return powers, tape.gradient(powers, x)

    powers, gradient = differentiate(tf.constant(2.0), tf.constant(3))
    assert (powers.tolist(), gradient) == ([2, 4, 8, 0], 1 + 4 + 12)


def test_only_an_eager_array_is_mutable(wrap):
    @wrap
    def drop_write():
        array = tf.TensorArray(tf.float32, 1, element_shape=[])
        array.write(0, 1.0)
        return array.stack()[0]

    assert drop_write() == (0 if wrap is tf.function else 1)


def test_case_checks_its_conditions(wrap):
    @wrap
    def select(x):
        return tf.case([(x > 0, lambda: x), (x > 5, lambda: -x)], exclusive=True)

    assert select(tf.constant(1)) == 1
    for invalid in (0, 6):
        with pytest.raises((ValueError, IndexError)):
            select(tf.constant(invalid))


def test_loops_over_one_row_or_none(wrap):
    @wrap
    def run(rows):
        return tf.scan(tf.add, rows), tf.foldl(tf.add, rows[:0], 7.0), tf.map_fn(tf.exp, rows[:0])

    assert [x.tolist() for x in run(tf.constant([2.0]))] == [[2], 7, []]


@pytest.mark.filterwarnings("ignore:The `tf.function`")
def test_a_gradient_function_runs_in_the_backward_pass(wrap):
    last_upstream = tf.Variable(0.0, trainable=False)

    @tf.custom_gradient
    def record_gradient(x):
        return x, lambda upstream: 2 * last_upstream.assign(upstream)

    @wrap
    def differentiate(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = 3 * record_gradient(x)
        return tape.gradient(y, x)

    assert (differentiate(tf.constant(1.0)), float(last_upstream)) == (6, 3)


def test_a_float64_update_does_not_round_the_hyperparameters():
    variable = tf.Variable([1.0], dtype=tf.float64)
    optimizer = tf.keras.optimizers.Adam(0.5, epsilon=0.0)
    optimizer.apply_gradients([(tf.constant([0.3], tf.float64), variable)])
    # Adam's first step is the learning rate.
    assert abs(variable.numpy()[0] - 0.5) < 1e-13
