"""A checkpoint matches objects by their attribute names, at once or when they are created."""

import collections
import copy
import gc
import pickle
import warnings

import keras
import numpy as np
import pytest
from keras import layers

from demitasse import tf
from linear_model import X, Y, assert_close


class Encoder(keras.Model):
    def __init__(self, names=("mean", "log_variance")):
        super().__init__()
        for name in names:
            setattr(self, name, layers.Dense(2))

    def call(self, x):
        return self.mean(x) + 2 * self.log_variance(x)


class Scale(tf.Module):
    def __init__(self, value):
        self.factor = tf.Variable(value)


@pytest.fixture
def transfer(tmp_path):
    """Saves the first object and restores the second."""

    def save_and_restore(saved, restored):
        prefix = tf.train.Checkpoint(x=saved).save(tmp_path / "ckpt")
        return tf.train.Checkpoint(x=restored).restore(prefix)

    return save_and_restore


def train_steps(model, count):
    return [
        model.fit(X, Y, batch_size=len(X), shuffle=False, verbose=0).history["loss"]
        for _ in range(count)
    ]


@pytest.mark.parametrize("is_built", [True, False])
def test_layers_and_their_slots_are_matched_in_any_definition_order(transfer, is_built):
    saved, restored = Encoder(), Encoder(["log_variance", "mean"])
    for model in (saved, restored):
        model.compile(keras.optimizers.Adam(0.1), "mse")
    train_steps(saved, 2), train_steps(restored, is_built)
    status = transfer(saved, restored)
    assert_close(train_steps(restored, 3), train_steps(saved, 3))
    status.assert_consumed()


def test_modules_in_models_and_models_in_modules_are_restored(transfer):
    def create(value):
        outer = Scale(value)
        outer.model = Encoder()
        outer.model.scales = {"first": [Scale(value + 1)]}
        outer.model.tracker = keras.metrics.Sum()
        outer.model.tracker.update_state(value + 2)
        outer.pair = collections.namedtuple("Pair", "left right")(Scale(value + 3), outer)
        outer.by_number = {5: Scale(value + 4)}
        return outer

    saved, restored = create(1.0), create(-9.0)
    expected = saved.model(X)
    status = transfer(saved, restored)
    assert_close(restored.model(X), expected)
    status.assert_consumed()
    scales = (
        restored,
        restored.model.scales["first"][0],
        restored.pair.left,
        restored.by_number[5],
    )
    assert [float(scale.factor) for scale in scales] == [1, 2, 4, 5]
    assert float(restored.model.tracker.result()) == 3


def test_weights_that_no_attribute_refers_to_are_restored(transfer):
    def create(value):
        layer = keras.Layer()
        for name in ("named", None, None):
            layer.add_weight((), keras.initializers.Constant(value := value + 1), name=name)
        return layer

    transfer(create(0), restored := create(10)).assert_consumed()
    assert_close(restored.get_weights(), [1, 2, 3])


@pytest.mark.parametrize("value", [object(), 3, "text", np.ones(2), {tf.Module()}, tf.ones(2)])
def test_an_untrackable_argument_is_rejected(value):
    with pytest.raises(ValueError, match="cannot save `agent`"):
        tf.train.Checkpoint(agent=value)


@pytest.mark.parametrize("wrap", [lambda x: {x}, lambda x: {object(): x}])
def test_state_that_has_no_name_is_rejected(tmp_path, wrap):
    module = tf.Module()
    module.parts = wrap(part := Scale(1.0))
    with pytest.raises(ValueError, match="'module/parts', because it has no name"):
        tf.train.Checkpoint(module=module).write(tmp_path / "ckpt")
    assert not list(tmp_path.iterdir())
    tf.train.Checkpoint(module=module, part=part).write(tmp_path / "ckpt")


def test_a_root_object_is_interchangeable_with_save_weights(tmp_path):
    saved, first, second = Encoder(), Encoder(), Encoder()
    expected = saved(X)
    prefix = tf.train.Checkpoint(saved, file=tf.Variable(4)).save(tmp_path / "root")
    first.load_weights(prefix).expect_partial()
    saved.save_weights(tmp_path / "cp.ckpt")
    status = tf.train.Checkpoint(root=second).restore(tf.train.latest_checkpoint(tmp_path))
    assert_close([first(X), second(X)], [expected] * 2)
    status.assert_consumed()
    assert tf.train.load_variable(prefix, "file/.ATTRIBUTES/VARIABLE_VALUE") == 4
    with pytest.raises(ValueError, match=r"`root\.mean`"):
        tf.train.Checkpoint(saved, mean=tf.Variable(1))


def test_load_weights_raises_if_nothing_matches_and_can_skip_mismatches(tmp_path):
    saved, model = Encoder(), Encoder(["mean"])
    saved(X)
    tf.train.Checkpoint(model=saved).write(tmp_path / "nested")
    with pytest.raises(AssertionError, match=r"Nothing matches .* \['model'\]"):
        saved.load_weights(tmp_path / "nested")
    saved.save_weights(tmp_path / "cp.ckpt")
    model.log_variance = layers.Dense(1, use_bias=False)
    model(X)
    with pytest.warns(UserWarning, match="log_variance/kernel"):
        model.load_weights(tmp_path / "cp.ckpt", skip_mismatch=True).expect_partial()
    assert_close(model.mean.kernel, saved.mean.kernel.numpy())


@pytest.mark.parametrize(
    ("restored_names", "expected"),
    [("ab", "111"), ("a", "011"), ("abc", "001"), ("ac", "001"), ("c", "000"), ("", "010")],
)
def test_the_assertions_are_true_statements(tmp_path, restored_names, expected):
    prefix = tf.train.Checkpoint(a=Scale(1.0), b=Scale(2.0)).save(tmp_path / "ckpt")
    checkpoint = tf.train.Checkpoint(**{name: Scale(0.0) for name in restored_names})
    status = checkpoint.restore(prefix).expect_partial()
    names = ("assert_consumed", "assert_existing_objects_matched", "assert_nontrivial_match")
    for name, is_true in zip(names, map(int, expected), strict=True):
        if is_true:
            assert getattr(status, name)() is status
        else:
            with pytest.raises(AssertionError):
                getattr(status, name)()
        with pytest.raises(AssertionError, match="is None"):
            getattr(checkpoint.restore(None), name)()


def test_unused_values_are_reported_unless_that_is_expected(transfer):
    gc.collect()
    with pytest.warns(UserWarning, match=r"\['x/b/factor'\]"):
        transfer({"a": Scale(1.0), "b": Scale(2.0)}, {"a": Scale(0.0)})
        gc.collect()
    with warnings.catch_warnings(record=True, action="always") as records:
        transfer({"a": Scale(1.0), "b": Scale(2.0)}, {"a": Scale(0.0)}).expect_partial()
        transfer(Scale(1.0), Scale(0.0))
        gc.collect()
    assert not records


@pytest.mark.parametrize(("value", "message"), [([0.0], r"shape \(\)"), (0, "dtype float32")])
def test_a_mismatch_raises_before_any_variable_changes(transfer, value, message):
    restored = [tf.Variable(0.0), tf.Variable(value)]
    with pytest.raises(ValueError, match=f"{message} for 'x/1'"):
        transfer([tf.Variable(1.0), tf.Variable(2.0)], restored)
    assert float(restored[0]) == 0


def test_nested_containers_restore_what_is_added_and_keep_their_aliases(transfer, tmp_path):
    saved, restored = tf.Module(), tf.Module()
    saved.groups = {"first": [tf.Variable(1.0), tf.Variable(2.0)], "second": [tf.Variable(3.0)]}
    restored.groups = groups = collections.defaultdict(list, first=[])
    status = transfer(saved, restored)
    restored.groups["first"] += [tf.Variable(0.0), tf.Variable(0.0)]
    restored.groups["second"].append(tf.Variable(0.0))
    assert_close(restored.variables, [1, 2, 3])
    status.assert_consumed()
    groups["third"] = [tf.Variable(4.0)]
    prefix = tf.train.Checkpoint(x=restored).write(tmp_path / "again")
    assert tf.train.load_variable(prefix, "x/groups/third/0/.ATTRIBUTES/VARIABLE_VALUE") == 4


def test_an_object_that_awaits_values_can_be_copied(transfer):
    saved, restored = Scale(1.0), Scale(0.0)
    saved.later, restored.later = [tf.Variable(2.0)], []
    transfer(saved, restored).expect_partial()
    for duplicate in (copy.deepcopy(restored), pickle.loads(pickle.dumps(restored))):
        assert (float(duplicate.factor), type(duplicate.later)) == (1, list)


def test_a_later_restore_takes_precedence_over_a_deferred_one(tmp_path):
    older = tf.train.Checkpoint(scale=Scale(1.0)).write(tmp_path / "older")
    newer = tf.train.Checkpoint(Scale(2.0)).write(tmp_path / "newer")
    checkpoint, scale = tf.train.Checkpoint(), Scale(0.0)
    checkpoint.read(older)
    tf.train.Checkpoint(scale).read(newer)
    checkpoint.scale = scale
    assert float(scale.factor) == 2


def test_a_deferred_value_survives_the_deletion_of_its_file(tmp_path):
    checkpoint = tf.train.Checkpoint()
    checkpoint.read(tf.train.Checkpoint(scale=Scale(1.0)).write(tmp_path / "ckpt"))
    for path in tmp_path.iterdir():
        path.unlink()
    checkpoint.scale = Scale(0.0)
    assert float(checkpoint.scale.factor) == 1


class PartlyBuilt(keras.Model):
    def build(self, input_shape):
        self.first, self.blocks = layers.Dense(2), []
        self.first.build(input_shape)
        self.blocks.append(layers.Dense(2))

    def call(self, x):
        return self.blocks[0](self.first(x))


@pytest.mark.parametrize("name", ["cp.ckpt", "cp.ckpt.weights.h5"])
@pytest.mark.parametrize("wrap", [lambda model: model, tf.function])
def test_a_sublayer_that_build_leaves_unbuilt_is_restored_before_its_use(tmp_path, name, wrap):
    saved, model = PartlyBuilt(), PartlyBuilt()
    expected = saved(X)
    saved.save_weights(tmp_path / name)
    model.load_weights(tmp_path / "cp.ckpt")
    model.build(X.shape)
    assert_close(wrap(model)(X), expected)


def test_normalization_uses_its_restored_statistics(transfer):
    saved, built, unbuilt = (layers.Normalization() for _ in range(3))
    saved.adapt(X), built.adapt(X * 3)
    for layer in (built, unbuilt):
        transfer(saved, layer)
        assert_close(layer(X), (X - X.mean(0)) / X.std(0), 1e-4)


def test_dropout_and_generators_continue_their_streams(transfer):
    saved, restored = ([layers.Dropout(0.5), tf.random.Generator.from_seed(x)] for x in (1, 2))
    saved[0](X, training=True), saved[1].normal([3])
    transfer(saved, restored).assert_consumed()
    assert_close(restored[0](X, training=True), saved[0](X, training=True), 0)
    assert_close(restored[1].normal([3]), saved[1].normal([3]), 0)


@pytest.mark.parametrize(("saves_scaler", "restores_scaler"), [(1, 1), (1, 0), (0, 1)])
def test_an_unbuilt_optimizer_continues_with_or_without_loss_scaling(
    transfer, saves_scaler, restores_scaler
):
    def create(has_scaler, scale):
        optimizer = keras.optimizers.SGD(0.125, momentum=0.5)
        if has_scaler:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=scale)
        return tf.train.Checkpoint(weight=tf.Variable(1.0), optimizer=optimizer)

    def step(state):
        with tf.GradientTape() as tape:
            loss = state.optimizer.scale_loss(state.weight**2)
        state.optimizer.apply(tape.gradient(loss, [state.weight]), [state.weight])
        return float(state.weight)

    saved, restored = create(saves_scaler, 4.0), create(restores_scaler, 1024.0)
    assert step(saved) == 0.75
    transfer(saved, restored).expect_partial()
    assert step(restored) == 0.75 - 0.5 * 0.25 - 0.125 * 1.5


def test_fine_tuning_keeps_the_slots_of_the_layers_that_were_trained(tmp_path):
    saved, model = Encoder(), Encoder()
    saved.mean.trainable = False
    saved.compile(keras.optimizers.Adam(), "mse")
    train_steps(saved, 1)
    saved.save_weights(tmp_path / "cp.ckpt")
    model.load_weights(tmp_path / "cp.ckpt")
    model(X)
    model.compile(keras.optimizers.Adam(), "mse")
    model.optimizer.build(model.trainable_variables)
    assert not model.optimizer._momentums[0].numpy().any()
    assert_close(model.optimizer._momentums[2], saved.optimizer._momentums[0].numpy(), 0)


def test_recurrent_states_are_restored_by_a_checkpoint_of_the_same_batch_size(tmp_path, transfer):
    def create(batch_size):
        inputs = keras.Input(batch_shape=(batch_size, 1, 4))
        return keras.Sequential([inputs, layers.LSTM(2, stateful=True)])

    saved, resumed, smaller, loaded = create(2), create(2), create(1), create(2)
    first_output = saved(X[:2, None])
    transfer(saved, resumed).assert_consumed(), transfer(saved, smaller).assert_consumed()
    saved.save_weights(tmp_path / "cp.ckpt")
    loaded.load_weights(tmp_path / "cp.ckpt").assert_consumed()
    assert_close(resumed(X[:2, None]), saved(X[:2, None]))
    assert_close(smaller(X[:1, None]), first_output[:1])
    assert_close(loaded(X[:2, None]), first_output)


def test_a_cycle_that_differs_from_the_saved_one_ends(transfer):
    saved, first, second = Scale(1.0), Scale(0.0), Scale(0.0)
    saved.other, first.other, second.other = saved, second, first
    transfer(saved, first)
    assert [float(first.factor), float(second.factor)] == [1, 0]


def test_a_variable_that_is_the_learning_rate_is_restored(transfer):
    saved, restored = tf.Variable(0.25), tf.Variable(1.0)
    transfer(keras.optimizers.SGD(saved), keras.optimizers.SGD(restored)).assert_consumed()
    assert float(restored) == 0.25
