"""A `LossScaleOptimizer` divides exactly the gradients that carry its scale.

The loss is `sum(SLOPE * weight)` and the learning rate is 1, so one update is `-SLOPE`.
"""

import keras
import numpy as np
import pytest

import demitasse
from demitasse import tf

SLOPE = np.array([3.0, -4.0], "float32")
SCALE = 1024.0


def create_scaler(scale=SCALE, growth_steps=2000):
    return keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1.0), scale, growth_steps)


def compute_gradient(weight, scale_loss=tf.identity):
    with tf.GradientTape() as tape:
        loss = scale_loss(tf.reduce_sum(weight * SLOPE))
    return tape.gradient(loss, weight)


def compute_with_seed(scaler, weight):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(weight * SLOPE)
    return tape.gradient(loss, weight, scaler.loss_scale)


def compute_with_value_and_grad(scaler, weight):
    def compute_loss():
        return scaler.scale_loss(tf.reduce_sum(weight * SLOPE))

    return demitasse.value_and_grad(compute_loss, [weight])()[1][0]


def compute_in_two_stages(scaler, weight, uses_surrogate):
    """The chain rule by hand, as in gradient caching."""
    with tf.GradientTape() as first:
        hidden = weight * SLOPE
    with tf.GradientTape() as second:
        second.watch(hidden)
        loss = scaler.scale_loss(tf.reduce_sum(hidden))
    upstream = second.gradient(loss, hidden)
    if not uses_surrogate:
        return first.gradient(hidden, weight, upstream)
    with first:
        surrogate = tf.reduce_sum(hidden * upstream)
    return first.gradient(surrogate, weight)


IDIOMS = {
    "none": lambda s, w: compute_gradient(w),
    "scale_loss": lambda s, w: compute_gradient(w, s.scale_loss),
    "get_scaled_loss": lambda s, w: compute_gradient(w, s.get_scaled_loss),
    "keras_2": lambda s, w: s.get_unscaled_gradients([compute_gradient(w, s.get_scaled_loss)])[0],
    "never_scaled": lambda s, w: s.get_unscaled_gradients([compute_gradient(w)])[0],
    "multiplied": lambda s, w: compute_gradient(w, lambda loss: loss * s.loss_scale),
    "divided": lambda s, w: compute_gradient(w, s.get_scaled_loss) / s.loss_scale,
    "reciprocal": lambda s, w: compute_gradient(w, s.scale_loss) * (1.0 / s.loss_scale),
    "rescaled": lambda s, w: compute_gradient(w) * s.loss_scale,
    "averaged": lambda s, w: 2 * compute_gradient(w, s.scale_loss) / (s.loss_scale * 2),
    "divided_by_number": lambda s, w: compute_gradient(w, s.get_scaled_loss) / SCALE,
    "multiplied_by_number": lambda s, w: s.get_unscaled_gradients(
        [compute_gradient(w, lambda loss: loss * SCALE)]
    )[0],
    "sum_of_losses": lambda s, w: compute_gradient(w, lambda x: sum([s.scale_loss(x / 2)] * 2)),
    "seed": compute_with_seed,
    "value_and_grad": compute_with_value_and_grad,
    "chain_rule": lambda s, w: compute_in_two_stages(s, w, uses_surrogate=False),
    "surrogate": lambda s, w: compute_in_two_stages(s, w, uses_surrogate=True),
    "constant": lambda s, w: tf.constant(SLOPE),
}


@pytest.fixture(params=["eager", "compiled"])
def wrap(request):
    return tf.function if request.param == "compiled" else lambda function: function


def measure_update(weight, step, *args):
    weight.assign(tf.zeros_like(weight))
    step(*args)
    return -weight.numpy()


@pytest.mark.parametrize("layout", ["eager", "one_function", "two_functions"])
def test_every_idiom_gives_one_update_in_any_order(layout):
    scaler, weight = create_scaler(), tf.Variable([0.0, 0.0])

    def apply(gradient):
        scaler.apply_gradients([(gradient, weight)])

    compiled_apply = tf.function(apply)
    steps = {
        "eager": lambda idiom: apply(idiom(scaler, weight)),
        "one_function": lambda idiom: tf.function(lambda: apply(idiom(scaler, weight)))(),
        "two_functions": lambda idiom: compiled_apply(tf.function(idiom)(scaler, weight)),
    }
    for name in [*IDIOMS, *reversed(IDIOMS)]:
        update = measure_update(weight, steps[layout], IDIOMS[name])
        np.testing.assert_allclose(update, SLOPE, err_msg=name)


TRANSFORMS = {
    "clip_by_value": lambda g, limit: tf.clip_by_value(g, -9 * limit, 9 * limit),
    "clip_by_norm": lambda g, limit: 5 * tf.clip_by_norm(g, limit),
    "clip_by_global_norm": lambda g, limit: 5 * tf.clip_by_global_norm([g], limit)[0][0],
    "cast": lambda g, limit: tf.cast(tf.cast(g, tf.bfloat16), tf.float32),
    "mean": lambda g, limit: tf.reduce_mean(tf.stack([g, tf.add_n([g, g]) / 2]), 0),
    "where": lambda g, limit: tf.where(tf.math.is_finite(g), g, tf.zeros_like(g)),
    "cond": lambda g, limit: tf.cond(g[0] > 0, lambda: g, lambda: tf.zeros([2])),
    "loop": lambda g, limit: tf.foldl(lambda total, _: total + g / 16, tf.ones(16), tf.zeros(2)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_the_property_survives_a_transformation(wrap, name):
    scaler, weight = create_scaler(), tf.Variable([0.0, 0.0])

    @wrap
    def apply(gradient, limit):
        scaler.apply([TRANSFORMS[name](gradient, limit)], [weight])

    for scale_loss, limit in (scaler.scale_loss, SCALE), (tf.identity, 1.0):
        gradient = compute_gradient(weight, scale_loss)
        update = measure_update(weight, apply, gradient, tf.constant(limit))
        np.testing.assert_allclose(update, SLOPE, rtol=1e-6)


@pytest.mark.parametrize("reset", [tf.zeros_like, lambda x: x * 0, lambda x: x - x])
def test_an_accumulator_follows_what_it_holds(wrap, reset):
    scaler, weight, total = create_scaler(), tf.Variable([0.0, 0.0]), tf.Variable([0.0, 0.0])

    @wrap
    def accumulate(name):
        total.assign_add(IDIOMS[name](scaler, weight) / 2)

    @wrap
    def flush():
        scaler.apply([total], [weight])
        total.assign(reset(total))

    for name in ("scale_loss", "none", "keras_2", "scale_loss"):
        accumulate(name)
        accumulate(name)
        np.testing.assert_allclose(measure_update(weight, flush), SLOPE, err_msg=name)


def test_a_step_may_apply_and_reset_its_accumulator_in_a_branch(wrap):
    scaler, weight, total = create_scaler(SCALE, 1), tf.Variable([0.0] * 2), tf.Variable([0.0] * 2)
    scaler.build([weight])

    def flush():
        scaler.apply([total], [weight])
        total.assign(tf.zeros([2]))

    def step(name, index):
        total.assign_add(IDIOMS[name](scaler, weight))
        tf.cond(index % 2 == 1, flush, lambda: None)

    wrapped_step = wrap(step)
    for name in ("scale_loss", "keras_2", "scale_loss", "none"):
        for index in range(4):
            (step if name == "none" else wrapped_step)(name, tf.constant(index))
    np.testing.assert_allclose(weight.numpy(), -16 * SLOPE)


def test_fit_and_custom_steps_share_an_optimizer():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, use_bias=False)])
    scaler, weight = create_scaler(), model.weights[0]
    model.compile(scaler, lambda y_true, y_pred: y_pred)

    def compute_loss():
        return tf.reduce_sum(model(SLOPE[None]))

    def run_keras_2_step():
        with tf.GradientTape() as tape:
            loss = scaler.get_scaled_loss(compute_loss())
        scaler.apply(scaler.get_unscaled_gradients(tape.gradient(loss, [weight])), [weight])

    steps = [
        run_keras_2_step,
        lambda: model.fit(SLOPE[None], np.zeros(1), verbose=0),
        lambda: scaler.minimize(compute_loss, [weight]),
        lambda: scaler.minimize(compute_loss, lambda: [weight]),
        lambda: scaler.apply_gradients(scaler.compute_gradients(compute_loss, [weight])),
    ]
    for step in steps * 2:
        np.testing.assert_allclose(measure_update(weight, step)[:, 0], SLOPE)


@pytest.mark.parametrize("scales_outer", [False, True])
@pytest.mark.parametrize("inner", ["none", "keras_2", "divided"])
def test_a_gradient_penalty_may_scale_either_pass(wrap, inner, scales_outer):
    scaler, weight, x = create_scaler(), tf.Variable(SLOPE), tf.Variable([1.0, 1.0])

    @wrap
    def step():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as tape:
                score = tf.reduce_sum(weight * x)
                score = score if inner == "none" else scaler.get_scaled_loss(score)
            slope = tape.gradient(score, x)
            if inner == "divided":
                slope /= scaler.loss_scale
            else:
                [slope] = scaler.get_unscaled_gradients([slope])
            loss = tf.reduce_sum(slope**2) / 4
            loss = scaler.scale_loss(loss) if scales_outer else loss
        scaler.apply([outer.gradient(loss, weight)], [weight])

    step()
    np.testing.assert_allclose(weight.numpy(), SLOPE / 2)


def test_an_input_made_from_a_scaled_gradient_does_not_scale_the_next(wrap):
    scaler, weight = create_scaler(), tf.Variable([0.0, 0.0])

    @wrap
    def step(scale_loss):
        adversarial = tf.sign(compute_gradient(weight, scaler.scale_loss)) * abs(SLOPE)
        with tf.GradientTape() as tape:
            loss = scale_loss(tf.reduce_sum(weight * adversarial))
        scaler.apply([tape.gradient(loss, weight)], [weight])

    for scale_loss in (tf.identity, scaler.scale_loss):
        np.testing.assert_allclose(measure_update(weight, step, scale_loss), SLOPE)


def test_a_weight_that_a_scaled_gradient_perturbed_does_not_scale_the_next(wrap):
    scaler, weight = create_scaler(), tf.Variable([0.0, 0.0])
    scaler.build([weight])

    @wrap
    def step():
        perturbation = tf.sign(compute_gradient(weight, scaler.scale_loss))
        weight.assign_add(perturbation)
        gradient = compute_gradient(weight)
        weight.assign_sub(perturbation)
        scaler.apply([gradient * tf.cos(weight)], [weight])

    np.testing.assert_allclose(measure_update(weight, step), SLOPE)


def test_a_round_trip_through_numpy_gives_the_result_of_its_idiom():
    scaler, weight = create_scaler(), tf.Variable([0.0, 0.0])
    for name in ("scale_loss", "keras_2", "none"):
        arrays = [IDIOMS[name](scaler, weight).numpy()]
        np.testing.assert_allclose(measure_update(weight, scaler.apply, arrays, [weight]), SLOPE)
        scaler.apply([compute_gradient(weight)], [weight])


def test_two_optimizers_keep_their_own_scales(wrap):
    scalers, weights = [create_scaler(), create_scaler(8.0)], [tf.Variable([0.0] * 2) for _ in "ab"]

    @wrap
    def step(*names):
        gradients = [IDIOMS[name](s, w) for name, s, w in zip(names, scalers, weights, strict=True)]
        for scaler, gradient, weight in zip(scalers, gradients, weights, strict=True):
            scaler.apply([gradient], [weight])

    step("scale_loss", "keras_2")
    step("none", "scale_loss")
    np.testing.assert_allclose([x.numpy() for x in weights], [-2 * SLOPE] * 2)


MIXTURES = {
    "gradients": lambda s, w: compute_gradient(w, s.scale_loss) + compute_gradient(w),
    "losses": lambda s, w: compute_gradient(w, lambda loss: s.scale_loss(loss) + loss),
    "twice": lambda s, w: compute_gradient(w, lambda loss: s.scale_loss(s.scale_loss(loss))),
    "optimizers": lambda s, w: compute_gradient(w, create_scaler(8.0).scale_loss),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_gradient_without_one_scale_is_rejected(wrap, name):
    scaler, weight = create_scaler(), tf.Variable([0.0, 0.0])
    with pytest.raises(ValueError, match="loss scale"):
        wrap(lambda: scaler.apply([MIXTURES[name](scaler, weight)], [weight]))()
    assert weight.numpy().tolist() == [0, 0]


def test_the_scale_stays_finite_while_no_loss_is_scaled():
    scaler, weight = create_scaler(2.0**126, 1), tf.Variable([0.0, 0.0])
    for _ in range(3):
        scaler.apply([compute_gradient(weight)], [weight])
    assert float(scaler.loss_scale) == 2.0**127
    np.testing.assert_allclose(weight.numpy(), -3 * SLOPE)
