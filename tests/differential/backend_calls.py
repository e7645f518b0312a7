"""Generators of calls of `keras.backend`, which `test_keras_backend.py` compares with Keras 2."""

import numpy as np

from calls import Call, Tensor
from generators.nn import sample_labels, sample_logits, sample_targets
from generators.operands import MOSTLY_FINITE, bind_name, perturb_shape, perturb_value
from sampler import FINITE_KINDS, FLOATS, KINDS

GENERATORS = {}
_DTYPES = (*FLOATS, "float32", "int32", "int64")
_FORMATS = ("channels_last", "channels_first", None)


def register(names: str, weight: float = 1.0):
    def add_generator(generator):
        GENERATORS.update(dict.fromkeys(names.split(), (generator, weight)))
        return generator

    return add_generator


def _sample_tensor(sampler, min_rank=0, max_rank=3, dtypes=_DTYPES, kinds=KINDS):
    shape = sampler.sample_shape(min_rank, max_rank)
    return sampler.sample_tensor(shape, sampler.sample_dtype(dtypes), kinds)


@register("abs cos exp log round sigmoid sign sin softplus softsign sqrt square tanh hard_sigmoid")
@register("flatten batch_flatten transpose ones_like zeros_like stop_gradient cast_to_floatx")
def generate_unary(sampler, name):
    return Call(_sample_tensor(sampler, dtypes=FLOATS))


@register("shape int_shape ndim dtype eval get_value", weight=0.3)
def generate_query(sampler, name):
    return Call(_sample_tensor(sampler)).configure(is_traced=False)


@register("equal not_equal greater greater_equal less less_equal maximum minimum pow")
def generate_binary(sampler, name):
    x = _sample_tensor(sampler, dtypes=FLOATS if name == "pow" else _DTYPES)
    y = sampler.sample_tensor(sampler.sample_broadcast_shape(x.array.shape), x.array.dtype.name)
    return Call(x, sampler.choose([y, y, 0, 2]))


@register("all any max min mean prod std sum var")
def generate_reduction(sampler, name):
    dtypes = FLOATS if name in ("std", "var") else _DTYPES
    x = _sample_tensor(sampler, dtypes=(*dtypes, "bool"), kinds=MOSTLY_FINITE)
    axis = sampler.choose([sampler.sample_axis(x.array.ndim), sampler.sample_axes(x.array.ndim)])
    return Call(x, **sampler.sample_options(axis=axis, keepdims=True))


@register("argmax argmin cumsum cumprod l2_normalize softmax expand_dims")
def generate_axis_function(sampler, name):
    x = _sample_tensor(sampler, 1, dtypes=FLOATS, kinds=FINITE_KINDS)
    return Call(x, **sampler.sample_options(axis=sampler.sample_axis(x.array.ndim)))


@register("relu elu clip", weight=2)
def generate_activation(sampler, name):
    x = _sample_tensor(sampler, dtypes=FLOATS)
    if name == "clip":
        return Call(x, sampler.choose([None, -1, 0.0, 1.5]), sampler.choose([None, 0, 1.0, 2]))
    options = {"alpha": sampler.choose([0.25, 1, 2.0])}
    if name == "relu":
        options |= {
            "max_value": sampler.choose([1, 6, 0.5]),
            "threshold": sampler.choose([1.0, -1]),
        }
    return Call(x, **sampler.sample_options(**options))


@register("dot batch_dot", weight=2)
def generate_product(sampler, name):
    shapes = [list(sampler.sample_shape(2, 4, 1, 3)) for _ in "xy"]
    axes, options = [-1, -2 if name == "dot" or len(shapes[1]) > 2 else -1], {}
    if name == "batch_dot":
        shapes[1][0] = shapes[0][0]
        if sampler.sample_bool():
            axes = options["axes"] = [sampler.sample_int(1, len(shape) - 1) for shape in shapes]
    shapes[1][axes[1]] = shapes[0][axes[0]]
    dtype = sampler.sample_dtype(_DTYPES)
    operands = (
        sampler.sample_tensor(perturb_shape(sampler, x), dtype, FINITE_KINDS) for x in shapes
    )
    return Call(*operands, **options).configure(tolerance=2)


@register("concatenate stack")
def generate_join(sampler, name):
    x = _sample_tensor(sampler, 1)
    y = sampler.sample_tensor(perturb_shape(sampler, x.array.shape, 0.1), x.array.dtype.name)
    return Call([x, y], **sampler.sample_options(axis=sampler.sample_axis(x.array.ndim)))


@register("permute_dimensions reshape repeat repeat_elements reverse squeeze tile gather cast")
def generate_rearrangement(sampler, name):
    x = _sample_tensor(sampler, 2, 2 if name == "repeat" else 3)
    shape, axis = x.array.shape, sampler.sample_axis(x.array.ndim)
    arguments = {
        "permute_dimensions": [sampler.random.permutation(len(shape)).tolist()],
        "reshape": [(-1, shape[-1])],
        "repeat": [sampler.sample_int(1, 3)],
        "repeat_elements": [sampler.sample_int(1, 3), axis],
        "reverse": [sampler.choose([axis, sampler.sample_axes(len(shape))])],
        "squeeze": [shape.index(1) if 1 in shape else axis],
        "tile": [list(perturb_shape(sampler, sampler.sample_shape(len(shape), len(shape), 1, 2)))],
        "gather": [Tensor(sample_labels(sampler, sampler.sample_shape(0, 2), shape[0]))],
        "cast": [sampler.choose([*FLOATS, "bool"])],
    }
    return Call(x, *arguments[name])


@register("one_hot in_top_k")
def generate_class_function(sampler, name):
    shape = sampler.sample_shape(2, 2, 1)
    labels = Tensor(sample_labels(sampler, shape[:1], shape[1]))
    if name == "one_hot":
        return Call(labels, shape[1])
    return Call(sampler.sample_tensor(shape), labels, sampler.sample_int(1, 3))


@register("zeros ones eye arange constant variable", weight=0.5)
def generate_creation(sampler, name):
    shape = sampler.sample_shape()
    arguments = {
        "eye": [sampler.sample_int(1, 3)],
        "arange": [sampler.sample_int(-2, 4), *sampler.choose([[], [5], [7, 2], [-4, -1]])],
        "constant": [sampler.sample_array(shape, "float64", ["ties"])],
        "variable": [sampler.sample_array(shape, "float64", ["ties"])],
    }
    options = sampler.sample_options(dtype=sampler.choose(["float64", "float16", "int64"]))
    return Call(*arguments.get(name, [shape]), **options).configure(is_traced=False)


@register("switch in_train_phase in_test_phase")
def generate_selection(sampler, name):
    x = _sample_tensor(sampler, 1)
    y = sampler.sample_tensor(x.array.shape, x.array.dtype.name)
    shape = x.array.shape[: sampler.sample_int(0, x.array.ndim)]
    if name == "switch":
        condition = sampler.sample_tensor(shape, sampler.choose(["bool", "int32"]), ["ties"])
        call = Call(condition, x, y)
    else:
        condition = sampler.choose([None, True, False, 1, sampler.sample_tensor((), "bool")])
        call = Call(x, y, condition)
    # The gradient of the other branch is zeros in a graph, but None on the eager oracle.
    is_branch = isinstance(condition, Tensor) and condition.array.ndim == 0
    return call.configure(is_traced=False) if is_branch else call


def call_in_layer(tf, x, training):
    class Scaling(tf.keras.layers.Layer):
        def call(self, inputs):
            return tf.keras.backend.in_train_phase(lambda: inputs * 2, inputs)

    class Outer(tf.keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.inner = Scaling()

        def call(self, inputs, training=None):
            return self.inner(inputs)

    return Outer()(x, training=training)


@register("in_train_phase/layer", weight=0.2)
def generate_phase_in_layer(sampler, name):
    call = Call(sampler.sample_tensor((2, 3)), sampler.choose([None, True, False]))
    return call.configure(function=call_in_layer)


def call_on_activation(name, module, tf, target, logits, **options):
    activation = getattr(getattr(tf.keras, module), "sigmoid" if "binary" in name else "softmax")
    output = activation(logits, *[options["axis"]] if "axis" in options else [])
    return getattr(tf.keras.backend, name)(target, output, **options)


@register("binary_crossentropy categorical_crossentropy sparse_categorical_crossentropy", weight=3)
@register("binary_focal_crossentropy categorical_focal_crossentropy")
def generate_loss(sampler, name):
    shape, dtype = sampler.sample_shape(2, 3, 1), sampler.sample_dtype(("float32", "float64"))
    options = sampler.sample_options(alpha=0.5, gamma=1.5) if "focal" in name else {}
    if "categorical" in name:
        options |= sampler.sample_options(axis=sampler.sample_int(-len(shape), len(shape) - 1))
    axis = options.get("axis", -1)
    if "sparse" in name:
        label_shape = np.delete(shape, axis).tolist() + [1] * sampler.sample_bool(0.2)
        target = sample_labels(sampler, label_shape, shape[axis], sampler.choose(["int32", dtype]))
        options |= {"ignore_class": 0} if sampler.sample_bool(0.2) else {}
    else:
        target = sample_targets(sampler, perturb_shape(sampler, shape), dtype, axis)
    kind = sampler.choose(["probabilities", "logits", "activation"])
    if kind == "probabilities":
        return Call(Tensor(target), Tensor(sample_targets(sampler, shape, dtype, axis)), **options)
    call = Call(Tensor(target), Tensor(sample_logits(sampler, shape, dtype)), **options)
    if kind == "logits":
        call.kwargs["from_logits"] = True
        return call
    module = sampler.choose(["backend", "activations"])
    return call.configure(function=bind_name(call_on_activation, name, module))


def _sample_images(sampler, rank, data_format, dtype, channel_count=2):
    spatial = sampler.sample_shape(rank, rank, 3, 8 - rank)
    is_first = data_format == "channels_first"
    shape = (channel_count, *spatial) if is_first else (*spatial, channel_count)
    return sampler.sample_tensor((sampler.sample_int(1, 2), *shape), dtype, FINITE_KINDS)


@register("conv1d conv2d conv3d depthwise_conv2d separable_conv2d conv2d_transpose")
def generate_convolution(sampler, name):
    rank, dtype = int(next(filter(str.isdigit, name))), sampler.sample_dtype(FLOATS)
    data_format = sampler.choose(_FORMATS)
    x = _sample_images(sampler, rank, data_format, dtype)
    shapes = [(*sampler.sample_shape(rank, rank, 1, 2), 2, 2)] + [(1, 1, 4, 3)] * ("sep" in name)
    arguments = [sampler.sample_tensor(shape, dtype, FINITE_KINDS) for shape in shapes]
    key, size = sampler.choose(["strides", "dilation_rate"]), sampler.sample_int(1, 2)
    padding = perturb_value(
        sampler, sampler.choose(["same", "valid", "causal"][: 2 + (rank == 1)]), ["full"]
    )
    if "transpose" in name:
        output_shape, first_axis = list(x.array.shape), 2 if data_format == "channels_first" else 1
        for index in range(2):
            stride, rate = (size, 1) if key == "strides" else (1, size)
            overhang = (shapes[0][index] - 1) * rate + 1 - stride if padding == "valid" else 0
            output_shape[first_axis + index] = output_shape[first_axis + index] * stride + overhang
        arguments.append((sampler.choose([None, output_shape[0]]), *output_shape[1:]))
    options = {key: size if rank == 1 else (size,) * rank}
    return Call(x, *arguments, padding=padding, data_format=data_format, **options)


@register("pool2d pool3d")
def generate_pooling(sampler, name):
    rank, data_format = int(name[-2]), sampler.choose(_FORMATS)
    x = _sample_images(sampler, rank, data_format, "float32")
    sizes = [sampler.sample_shape(rank, rank, 1, 3) for _ in "ps"]
    modes = sampler.choose(["same", "valid"]), data_format, sampler.choose(["max", "avg"])
    return Call(x, *sizes, *modes)


@register("resize_images resize_volumes spatial_2d_padding spatial_3d_padding temporal_padding")
def generate_spatial_function(sampler, name):
    rank = 1 if "temporal" in name else 3 if "volumes" in name or "3d" in name else 2
    data_format = sampler.choose(_FORMATS[:2])
    x = _sample_images(sampler, rank, data_format, "float32")
    if "resize" in name:
        options = {"interpolation": sampler.choose(["nearest", "bilinear", "lanczos3"])}
        factors = sampler.sample_shape(rank, rank, 1, 3)
        return Call(x, *factors, data_format, **(options if rank == 2 else {}))
    pairs = tuple((sampler.sample_int(0, 2), sampler.sample_int(0, 2)) for _ in range(rank))
    return Call(x, pairs[0]) if rank == 1 else Call(x, pairs, data_format)


@register("bias_add batch_normalization")
def generate_channel_function(sampler, name):
    data_format, size = sampler.choose(_FORMATS), sampler.choose([2, 3])
    x = sampler.sample_tensor((size,) * sampler.sample_int(2, 4), kinds=FINITE_KINDS)
    vectors = [sampler.sample_tensor((size,), kinds=FINITE_KINDS) for _ in range(4)]
    if name == "bias_add":
        bias = sampler.choose([vectors[0], Tensor(x.array[0])])
        return Call(x, bias, data_format)
    vectors[1].array = np.abs(vectors[1].array) + 0.5
    vectors[2:] = [sampler.choose([vector] * 3 + [None]) for vector in vectors[2:]]
    return Call(x, *vectors, sampler.choose([1, -1])).configure(tolerance=2)


@register("ctc_batch_cost ctc_decode")
def generate_ctc(sampler, name):
    batch_size, frame_count, class_count = sampler.sample_int(1, 2), sampler.sample_int(2, 5), 4
    probabilities = Tensor(
        sampler.random.dirichlet([1] * class_count, (batch_size, frame_count)).astype("float32")
    )
    max_length = frame_count + sampler.sample_bool(0.1)
    frame_counts = sampler.random.integers(1, max_length + 1, (batch_size, 1))
    if name == "ctc_decode":
        options = sampler.sample_options(greedy=False, top_paths=2, beam_width=400)
        call = Call(probabilities, Tensor(frame_counts[:, 0]), **options)
        return call.configure(check_gradients=False)
    labels = sampler.random.integers(class_count - sampler.sample_bool(0.8), size=(batch_size, 2))
    label_counts = sampler.random.integers(1, 3, (batch_size, 1))
    return Call(Tensor(labels), probabilities, Tensor(frame_counts), Tensor(label_counts))


def call_rnn(tf, inputs, state, **options):
    def step(x, states):
        output = tf.tanh(x + 0.5 * states[0])
        return output, [output]

    return tf.keras.backend.rnn(step, inputs, [state], **options)


@register("rnn")
def generate_rnn(sampler, name):
    shape = sampler.sample_shape(3, 3, 1, 3)
    options = sampler.sample_options(
        go_backwards=True,
        mask=sampler.sample_tensor(shape[:2], "bool"),
        unroll=True,
        zero_output_for_mask=True,
        return_all_outputs=False,
    )
    inputs, state = (sampler.sample_tensor(x, kinds=FINITE_KINDS) for x in (shape, shape[::2]))
    return Call(inputs, state, **options).configure(function=call_rnn)


def call_higher_order(name, tf, elements, **options):
    function = tf.sin if name == "map_fn" else lambda total, x: 0.5 * total + x
    return getattr(tf.keras.backend, name)(function, elements, **options)


@register("map_fn foldl foldr", weight=0.5)
def generate_higher_order(sampler, name):
    elements = sampler.sample_tensor(sampler.sample_shape(1, 2, 1), kinds=FINITE_KINDS)
    options = (
        sampler.sample_options(initializer=Tensor(elements.array[0])) if "fold" in name else {}
    )
    return Call(elements, **options).configure(function=bind_name(call_higher_order, name))


def call_update(name, tf, initial, *arguments):
    variable = tf.keras.backend.variable(initial, initial.dtype.name)
    getattr(tf.keras.backend, name)(variable, *arguments)
    return variable


@register("update update_add update_sub set_value moving_average_update", weight=0.5)
def generate_update(sampler, name):
    shape, dtype = sampler.sample_shape(), sampler.sample_dtype(FLOATS)
    initial, value = (sampler.sample_array(shape, dtype, FINITE_KINDS) for _ in "iv")
    call = Call(initial, Tensor(value), *[0.75] * ("average" in name))
    function = bind_name(call_update, name)
    return call.configure(function=function, is_traced=False, check_gradients=False)
