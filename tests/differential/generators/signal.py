"""The ops of tf/ops/signal.py."""

import numpy as np

from calls import Call, DType, Tensor
from generators import register
from generators.operands import bind_name, perturb_value, sample_operand
from sampler import COMPLEX, FLOATS, KINDS

_REAL_DTYPES = ("float32", "float64")
_SUFFIXES = {"": 1, "2d": 2, "3d": 3}


def _sample_length(sampler, max_length):
    length = perturb_value(sampler, sampler.sample_int(1, max_length), [0, -1], 0.02)
    return sampler.choose([length] * 5 + [Tensor(np.int32(length))])


@register(
    *(f"signal.{x}{y}" for x in ("fft", "ifft", "rfft", "irfft") for y in _SUFFIXES), weight=0.7
)
def generate_transform(sampler, name):
    rank = _SUFFIXES[name.rpartition("fft")[2]]
    shape = sampler.sample_shape(0, 1) + sampler.sample_shape(rank, rank, 0, 12 // rank)
    dtypes = _REAL_DTYPES if name.startswith("signal.rfft") else COMPLEX
    dtype = perturb_value(sampler, sampler.choose(dtypes), ["float32", "int32", "complex64"])
    options = {}
    if "rfft" in name:
        lengths = [perturb_value(sampler, sampler.sample_int(1, 8), [0, -1]) for _ in range(rank)]
        lengths = perturb_value(sampler, lengths, [lengths[1:], [2, *lengths], lengths[0]], 0.06)
        options = sampler.sample_options(fft_length=lengths)
    return Call(sample_operand(sampler, shape, dtype), **options)


@register("signal.fftshift", "signal.ifftshift", weight=0.7)
def generate_shift(sampler, name):
    x = sampler.sample_tensor(None, sampler.sample_dtype())
    rank = x.array.ndim
    axes = sampler.choose([sampler.sample_axis(rank), sampler.sample_axes(rank)])
    return Call(x, **sampler.sample_options(axes=axes))


@register("signal.hann_window", "signal.hamming_window", weight=0.5)
def generate_window(sampler, name):
    dtype = DType(sampler.choose((*FLOATS, *FLOATS, "int32")))
    options = sampler.sample_options(periodic=sampler.sample_bool(), dtype=dtype)
    return Call(_sample_length(sampler, 12), **options)


@register("signal.frame")
def generate_frame(sampler, name):
    shape, dtype = sampler.sample_shape(1, 3, 0, 7), sampler.sample_dtype()
    options = sampler.sample_options(
        pad_end=sampler.sample_bool(0.8),
        pad_value=sampler.sample_array((), dtype)[()],
        axis=sampler.sample_axis(len(shape)),
    )
    signal = sample_operand(sampler, shape, dtype, KINDS)
    return Call(signal, _sample_length(sampler, 4), _sample_length(sampler, 4), **options)


@register("signal.overlap_and_add")
def generate_overlap_and_add(sampler, name):
    dtype = sampler.sample_dtype((*FLOATS, "int32", "int64", *COMPLEX))
    frames = sample_operand(sampler, sampler.sample_shape(2, 3), dtype, KINDS)
    return Call(frames, _sample_length(sampler, 5))


def call_with_window(name, window_name, tf, *args, **kwargs):
    window_fn = window_name and getattr(tf.signal, window_name)
    return getattr(tf.signal, name.removeprefix("signal."))(*args, window_fn=window_fn, **kwargs)


@register("signal.stft", "signal.inverse_stft")
def generate_stft(sampler, name):
    options = sampler.sample_options(fft_length=_sample_length(sampler, 10))
    if name == "signal.stft":
        shape, dtypes = sampler.sample_shape(0, 1) + sampler.sample_shape(1, 1, 0, 20), _REAL_DTYPES
        options |= sampler.sample_options(pad_end=True)
    else:
        shape, dtypes = sampler.sample_shape(2, 3, 0, 5), COMPLEX
    x = sample_operand(sampler, shape, sampler.choose(dtypes))
    call = Call(x, _sample_length(sampler, 8), _sample_length(sampler, 4), **options)
    if sampler.sample_bool():
        return call
    window_name = sampler.choose([None, "hamming_window"])
    return call.configure(function=bind_name(call_with_window, name, window_name))


@register("signal.linear_to_mel_weight_matrix", weight=0.5)
def generate_mel_matrix(sampler, name):
    options = sampler.sample_options(
        num_mel_bins=perturb_value(sampler, sampler.sample_int(1, 12), [0]),
        num_spectrogram_bins=_sample_length(sampler, 20),
        sample_rate=sampler.choose([16000, 8000.0, 7000, Tensor(np.int32(16000))]),
        lower_edge_hertz=perturb_value(sampler, sampler.choose([0.0, 20, 300.5]), [-1.0, 3800]),
        upper_edge_hertz=sampler.choose([3000, 4000.0]),
        dtype=DType(sampler.choose((*_REAL_DTYPES, *_REAL_DTYPES, "float16", "int32"))),
    )
    # TensorFlow divides differences of mels by the width of a band, which is 1/21 of their range.
    is_half = options.get("dtype") == DType("float16")
    return Call(**options).configure(tolerance=16 if is_half else 2)


@register("signal.mfccs_from_log_mel_spectrograms")
def generate_mfccs(sampler, name):
    shape = sampler.sample_shape(0, 2) + sampler.sample_shape(1, 1, 0, 12)
    return Call(sample_operand(sampler, shape, sampler.sample_dtype(_REAL_DTYPES)))
