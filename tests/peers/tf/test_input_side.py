"""Where our `tf` meets TensorFlow itself."""

import keras
import numpy as np
import pytest
import tensorflow
from keras import layers

from demitasse import tf
from linear_model import RATE, START, X, Y, assert_close, descend, kernel, linear

X, Y = X.astype("float32"), Y.astype("float32")


def test_calls_in_a_pipeline_are_tensorflows_and_may_use_our_tensors():
    shift, table, gain = tf.constant([1.0, 2, 3, 4]), tf.range(10, 50), tf.Variable(1.0)

    @tf.function
    def magnitude(x):
        if x[0] < 0:
            x = -x
        return x

    def prepare(i, x):
        assert isinstance(x, tf.Tensor) and not tf.executing_eagerly()
        return tf.cast(shift + magnitude(x), tf.float32) * gain, table[i], tf.random.uniform(())

    data = tf.data.Dataset.from_tensor_slices(tf.constant(X)).enumerate().map(prepare).batch(37)
    gain.assign(2.0)
    rows, entries, draws = next(iter(data))
    assert_close(rows, 2 * (np.where(X[:, :1] < 0, -X, X) + np.arange(1, 5)))
    assert entries.numpy().tolist() == list(range(10, 47))
    assert len(set(draws.numpy())) == 37


def test_the_seed_reaches_a_pipeline():
    def order():
        tf.random.set_seed(5)
        return list(tf.data.Dataset.range(20).shuffle(20).as_numpy_iterator())

    assert order() == order() != list(range(20))


def test_files_strings_and_python_functions(tmp_path):
    pixels = tf.cast(tf.reshape(tf.range(12), [2, 2, 3]), tf.uint8)
    path = tf.strings.join([tf.constant(str(tmp_path)), "/é.png"])
    tf.io.write_file(path, tf.io.encode_png(pixels))
    assert_close(
        tf.image.resize(tf.io.decode_png(tf.io.read_file(path)), [1, 1]), [[[4.5, 5.5, 6.5]]]
    )
    assert tf.equal(tf.gather(["a", "b"], [1]), "b").numpy().tolist() == [True]
    assert tf.constant(["complex64", "1.5"]).numpy().tolist() == [b"complex64", b"1.5"]
    assert tf.reduce_sum(tf.ragged.constant([[1, 2], [3]]), 1).numpy().tolist() == [3, 3]

    def double(x):
        return tf.py_function(lambda x: tf.multiply(x, 2), [x], tf.int64)

    spec = tf.TensorSpec((), tf.int64)
    data = tf.data.Dataset.from_generator(lambda: iter(tf.range(3)), output_signature=spec)
    assert list(data.map(double).as_numpy_iterator()) == [0, 2, 4]


def test_an_eager_loop_computes_with_the_batches_of_a_data_set():
    model = linear()
    for x, y in tf.data.Dataset.from_tensor_slices((X, Y)).batch(8):
        with tf.GradientTape() as tape:
            prediction = model(x)
            loss = tf.reduce_mean((y - prediction) ** 2)
            assert_close(x @ model.weights[0], prediction)
            assert_close(y < prediction, y.numpy() < prediction.numpy())
        model.weights[0].assign_sub(RATE * tape.gradient(loss, model.weights[0]))
    assert_close(kernel(model), descend(5))


def test_a_batch_of_a_data_set_can_be_watched():
    x = next(iter(tf.data.Dataset.from_tensors(X)))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(linear()(x / 2)) + tf.reduce_sum(tf.square(x))
    assert_close(tape.gradient(y, x), START.sum(1) / 2 + 2 * X)


@pytest.mark.parametrize("holder", ["argument", "closure", "layer"])
def test_a_function_that_takes_batches_itself_gets_each_once(holder):
    batches, layer = iter(tf.data.Dataset.range(10)), layers.Layer()
    layer.batches = batches
    function, *arguments = {
        "argument": (lambda batches: tf.square(next(batches)), batches),
        "closure": (lambda: tf.square(next(batches)),),
        "layer": (lambda: tf.square(next(layer.batches)),),
    }[holder]
    function = tf.function(function)
    with pytest.warns(UserWarning, match="cannot be compiled"):
        assert [function(*arguments).item() for _ in range(3)] == [0, 1, 4]


def test_an_op_that_is_lacking_is_tensorflows_only_where_no_gradient_is_lost():
    assert_close(tf.math.digamma(tf.constant(1.0)), -np.euler_gamma)
    w = tf.Variable(1.0)
    with tf.GradientTape(), pytest.raises(NotImplementedError, match=r"`tf\.math\.digamma`.*keras"):
        tf.math.digamma(w)
    model = linear()
    model.compile("sgd", lambda y, p: tf.math.digamma(p))
    with pytest.raises(NotImplementedError, match=r"`tf\.math\.digamma`"):
        model.train_on_batch(X, Y)


def test_a_draw_that_is_lacking_is_never_frozen():
    noise = layers.Lambda(
        lambda x: x + tf.raw_ops.RandomPoissonV2(shape=[4], rate=1000.0, dtype="float32")
    )
    model = keras.Sequential([noise])
    with pytest.warns(UserWarning, match="RandomPoissonV2"):
        assert (model.predict_on_batch(X) != model.predict_on_batch(X)).any()


def test_string_ops_in_a_model_run_ahead_of_its_compiled_step():
    words = layers.TextVectorization(standardize=tf.strings.upper, vocabulary=["A", "B"])
    joined = layers.Lambda(lambda x: tf.strings.reduce_join(tf.reverse(x, [1]), 1, separator=" "))
    model = keras.Sequential([keras.Input((2,), dtype=tf.string), joined, words])
    assert model.predict([["a", "b"], ["b", "c"]], 1, verbose=0).tolist() == [[3, 2], [1, 3]]


def test_data_sets_from_a_function_and_a_resolver_of_our_own():
    strategy = tf.distribute.OneDeviceStrategy("/gpu:0")

    def batches(context):
        rows = context.get_per_replica_batch_size(8)
        return tf.data.Dataset.from_tensor_slices((X, Y)).batch(rows)

    model = linear()
    model.fit(strategy.distribute_datasets_from_function(batches), shuffle=False, verbose=0)
    assert_close(kernel(model), descend(5))
    assert tf.distribute.cluster_resolver.TPUClusterResolver.__module__.startswith(
        "keras_demitasse"
    )
    with pytest.raises(AttributeError, match="MirroredStrategy"):
        tf.distribute.Server  # noqa: B018


def test_a_summary_takes_a_loss_under_a_tape_and_an_optimizers_step(tmp_path):
    with tf.summary.create_file_writer(str(tmp_path)).as_default(), tf.GradientTape():
        assert tf.summary.scalar("loss", tf.Variable(2.0) * 3, tf.optimizers.SGD().iterations)
    [event] = [
        x for x in tf.compat.v1.train.summary_iterator(str(*tmp_path.iterdir())) if x.summary.value
    ]
    assert tf.make_ndarray(event.summary.value[0].tensor) == 6


def test_a_failed_assertion_is_tensorflows_error():
    with pytest.raises(tensorflow.errors.InvalidArgumentError, match="loss : Tensor had NaN"):
        tf.debugging.check_numerics(tf.constant(np.nan), "loss")


def test_smart_resize_crops_the_images_of_a_folder(tmp_path):
    stripes = np.tile(np.array([0, 0, 200, 200, 0, 0], "uint8")[None, :, None], (2, 1, 3))
    keras.utils.save_img(tmp_path / "one.png", stripes, scale=False)
    [images] = tf.keras.preprocessing.image_dataset_from_directory(
        tmp_path, labels=None, image_size=(2, 2), smart_resize=True
    )
    assert_close(images, np.full((1, 2, 2, 3), 200))
