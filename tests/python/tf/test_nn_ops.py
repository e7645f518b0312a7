"""Results of the nn, linalg, image and signal ops. Expected values are TensorFlow's or NumPy's."""

import numpy as np
import pytest

from demitasse import tf

K = tf.keras.backend


def compute_gradient(function, value):
    x = tf.constant(value)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def test_lstsq_keeps_a_small_column():
    solution = tf.linalg.lstsq([[1.0, 0.0], [0.0, 1e-6]], [[1.0], [1.0]])
    np.testing.assert_allclose(solution, [[1.0], [1e6]], rtol=1e-6)


def test_symmetric_factorizations_read_only_the_lower_triangle():
    matrix, symmetric = [[4.0, np.nan], [2.0, 3.0]], [[4.0, 2.0], [2.0, 3.0]]
    np.testing.assert_allclose(tf.linalg.cholesky(matrix), np.linalg.cholesky(symmetric), 1e-6)
    np.testing.assert_allclose(tf.linalg.eigvalsh(matrix), np.linalg.eigvalsh(symmetric), 1e-6)


@pytest.mark.parametrize("decorate", [lambda function: function, tf.function])
def test_singular_matrices(decorate):
    singular = tf.constant([[1.0, 2.0], [2.0, 4.0]])
    cofactors = decorate(lambda x: compute_gradient(tf.linalg.det, x))(singular)
    np.testing.assert_allclose(cofactors, [[4, -2], [-2, 1]], rtol=1e-5)
    with pytest.raises((ValueError, IndexError), match=r"tf\.linalg\.inv.*singular"):
        decorate(tf.linalg.inv)(singular)


def test_tensor_diag_doubles_the_rank():
    expected = np.diag([1, 2, 3, 4]).reshape(2, 2, 2, 2)
    np.testing.assert_array_equal(tf.linalg.tensor_diag([[1, 2], [3, 4]]), expected)


def test_the_softmax_loss_has_tensorflows_gradient_for_labels_that_do_not_sum_to_one():
    def compute_loss(logits):
        return tf.nn.softmax_cross_entropy_with_logits([[0.0, 0.0], [1.0, 1.0]], logits)

    gradient = compute_gradient(compute_loss, np.zeros((2, 2), "float32"))
    np.testing.assert_array_equal(gradient, [[0.5, 0.5], [-0.5, -0.5]])


def test_64_bit_values_are_not_narrowed():
    large = tf.constant([[[2**62 + 1], [3]]], tf.int64)
    assert tf.nn.max_pool1d(large, 2, 2, "VALID").numpy().item() == 2**62 + 1
    x = np.array([1 + 2.0**-40, 0, 0])
    assert tf.linalg.cross(x, np.array([0.0, 1, 0])).numpy()[2] == x[0]
    mfccs = tf.signal.mfccs_from_log_mel_spectrograms(tf.constant(x[:1]))
    assert mfccs.numpy().item() == pytest.approx(x[0] * np.sqrt(2), rel=1e-15)


def test_a_hue_shift_keeps_negative_colors():
    shifted = tf.image.adjust_hue([[[-0.25, -1.0, -1.0]]], 1 / 3)
    np.testing.assert_allclose(shifted, [[[-1.0, -0.25, -1.0]]], atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.image.crop_to_bounding_box(x, -1, 0, 1, 1), "offset_height=-1"),
        (lambda x: tf.nn.bias_add(x, [1.0]), "`bias` must have shape"),
        (lambda x: tf.nn.avg_pool2d(x, 2, 1, [[0, 0], [1, 1], [1, 1], [0, 0]]), "`padding`"),
        (lambda x: tf.nn.conv2d(x, tf.ones([1, 1, 2, 1]), 1, "SAME", "channels_first"), "format"),
        (
            lambda x: tf.nn.conv2d_transpose(x, tf.ones([1, 1, 1, 2]), [3, 2, 2, 1], 1),
            "output_shape",
        ),
        (lambda x: tf.matmul(x, [1.0, 2.0]), "rank 2 or more"),
        (lambda x: tf.einsum("bijk,bijk->k", x, x[:, :1]), "differ in size"),
    ],
)
def test_arguments_that_tensorflow_rejects_raise(function, message):
    with pytest.raises(ValueError, match=message):
        function(tf.ones([1, 2, 2, 2]))


def test_backend_cross_entropy_reads_the_logits_of_a_saturated_sigmoid():
    def compute_loss(logits):
        return K.binary_crossentropy(tf.zeros([1]), tf.keras.activations.sigmoid(logits))

    np.testing.assert_allclose(compute_loss(tf.constant([40.0])), [40])
    np.testing.assert_allclose(compute_gradient(compute_loss, [40.0]), [1])


@pytest.mark.parametrize(("training", "expected"), [(True, 2), (False, 1), (None, 1)])
def test_in_train_phase_follows_the_call_of_its_layer(training, expected):
    class Doubling(tf.keras.layers.Layer):
        def call(self, inputs):
            return K.in_train_phase(lambda: 2 * inputs, inputs)

    model = tf.keras.Sequential([Doubling()])
    assert model(tf.ones([1, 1]), training=training).numpy().item() == expected


def test_ctc_batch_cost_rejects_a_label_after_a_blank():
    with pytest.raises(IndexError, match="labels_after_blank"):
        K.ctc_batch_cost([[3, 2]], tf.fill([1, 3, 4], 0.25), [[1]], [[2]]).numpy()


def test_sampled_loss_rejects_labels_of_rank_3():
    with pytest.raises(ValueError, match="`labels` must have rank"):
        tf.nn.nce_loss(tf.ones([6, 3]), tf.ones([6]), [[[0], [1]]], tf.ones([2, 3]), 4, 6)


@pytest.mark.parametrize("exponent", [0, [0.0, 0.0, 0.0]])
def test_gradient_of_an_infinite_base_is_zero_for_a_zero_exponent(exponent):
    gradient = compute_gradient(lambda x: tf.pow(x, exponent), [np.inf, -np.inf, 2.0])
    np.testing.assert_array_equal(gradient, [0, 0, 0])


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_list_beyond_float32_overflows_only_where_its_dtype_is_given():
    np.testing.assert_array_equal(tf.constant([1e82], tf.float32), [np.inf])
    np.testing.assert_array_equal(tf.maximum(tf.ones([1]), [1e82]), [np.inf])
    with pytest.raises(FloatingPointError):
        tf.add([1e82], tf.ones([1]))
