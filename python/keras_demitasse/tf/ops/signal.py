"""Fourier transforms, windows and spectrograms."""

import math
from typing import Any

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Combine, PadMode, Tensor
from keras_demitasse.src.complex_tensor import ComplexTensor
from keras_demitasse.src.convert import Ints, Value, axis_index, convert_to_complex, widened
from keras_demitasse.src.ops.complex_numbers import joined, partwise
from keras_demitasse.tf.arguments import (
    check_positive,
    check_rank,
    convert_to_default_float,
    convert_with_rank,
)
from keras_demitasse.tf.table import COMPLEX_OPS, OPS, Op, op
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import cast, integer, integers, take_range, tensor


def _convert_spectrum(name: str, value: Value, min_rank: int) -> ComplexTensor:
    dtype = getattr(value, "dtype", None)
    is_wide = dtype is not None and as_dtype(dtype).name in ("complex128", "float64")
    z = convert_to_complex(value, "complex128" if is_wide else None)
    check_rank(name, z.shape, min_rank)
    return z


def _convert_to_default_complex(name: str, value: Value, min_rank: int) -> ComplexTensor:
    """A transform converts a NumPy array to complex64, but not a tensor."""
    is_array = isinstance(value, np.ndarray)
    return _convert_spectrum(
        name, convert_to_complex(value, "complex64") if is_array else value, min_rank
    )


def _transform_axes(transform: Op, z: ComplexTensor, axes: range) -> ComplexTensor:
    for axis in axes:
        parts = transform(*(engine.swapaxes(part, axis, -1) for part in (z.real, z.imag)))
        z = joined(*(engine.swapaxes(part, axis, -1) for part in parts))
    return z


def _resize_axis(x: Tensor, axis: int, length: int, fill: Value = 0) -> Tensor:
    after = [0] * x.ndim
    after[axis] = max(length - x.shape[axis], 0)
    return take_range(engine.pad(x, [0] * x.ndim, after, PadMode.CONSTANT, fill), axis, 0, length)


def _parse_fft_length(fft_length: Ints, default: list[int]) -> list[int]:
    lengths = default if fft_length is None else integers(fft_length)
    if len(lengths) != len(default) or min(lengths) < 0:
        raise ValueError(f"`fft_length` must hold {len(default)} sizes, got {lengths}.")
    return lengths


def _register_transforms(rank: int, suffix: str) -> None:
    all_axes, leading_axes = range(-rank, 0), range(-rank, -1)

    def rfft(input_tensor: Value, fft_length: Ints = None) -> ComplexTensor:
        x = convert_to_default_float(input_tensor)
        check_rank("input_tensor", x.shape, rank)
        lengths = _parse_fft_length(fft_length, list(x.shape[-rank:]))
        for axis, length in zip(all_axes, lengths, strict=True):
            x = _resize_axis(x, axis, length)
        z = joined(*engine.rfft(x, None)) if lengths[-1] else joined(x, x)
        return _transform_axes(engine.fft, z, leading_axes)

    def irfft(input_tensor: Value, fft_length: Ints = None) -> Tensor:
        z = _convert_to_default_complex("input_tensor", input_tensor, rank)
        lengths = _parse_fft_length(fft_length, [*z.shape[-rank:-1], max(2 * z.shape[-1] - 2, 0)])
        if z.size:
            check_positive(fft_length=lengths[-1])
        for axis, length in zip(leading_axes, lengths, strict=False):
            z = partwise(_resize_axis)(z, axis, length)
        z = _transform_axes(engine.ifft, z, leading_axes)
        return engine.irfft(z.real, z.imag, lengths[-1]) if lengths[-1] else z.real[..., :0]

    def make_transform(transform: Op) -> Op:
        return lambda input: _transform_axes(
            transform, _convert_to_default_complex("input", input, rank), all_axes
        )

    OPS[f"signal.fft{suffix}"] = make_transform(engine.fft)
    OPS[f"signal.ifft{suffix}"] = make_transform(engine.ifft)
    OPS[f"signal.rfft{suffix}"], OPS[f"signal.irfft{suffix}"] = rfft, irfft


def _check_float_dtype(dtype: Any) -> None:
    if not as_dtype(dtype).is_floating:
        raise ValueError(f"`dtype` must be a float dtype, got {dtype}.")


def _make_shift(sign: int) -> Op:
    def shift(x: Value, axes: Ints = None) -> Tensor:
        x = convert_with_rank("x", x, 1)
        for axis in range(x.ndim) if axes is None else integers(axes):
            x = engine.roll(x, sign * (x.shape[axis] // 2), axis)
        return x

    return shift


def _make_cosine_window(level: float) -> Op:
    def window(window_length: Ints, periodic: bool = True, dtype: Any = "float32") -> Tensor:
        _check_float_dtype(dtype)
        count = integer(window_length)
        period = count - 1 + (periodic and count % 2 == 0)
        phases = engine.linspace(
            0, 2 * math.pi * (count - 1) / (period or 1), count, True, "float64"
        )
        weights = engine.subtract(level, engine.multiply(1 - level, engine.cos(phases)))
        return cast(weights if count > 1 else engine.ones_like(weights), dtype)

    return window


for _rank, _suffix in enumerate(("", "2d", "3d"), 1):
    _register_transforms(_rank, _suffix)
for _name, _sign in ("signal.fftshift", 1), ("signal.ifftshift", -1):
    OPS[_name], COMPLEX_OPS[_name] = _make_shift(_sign), partwise(_make_shift(_sign))
hann_window = OPS["signal.hann_window"] = _make_cosine_window(0.5)
OPS["signal.hamming_window"] = _make_cosine_window(0.54)


def _compute_frame_indices(count: int, length: int, step: int) -> Tensor:
    return engine.iota([count, 1], 0, "int32") * step + engine.iota([length], 0, "int32")


@op("signal.frame")
def frame(
    signal: Value,
    frame_length: Ints,
    frame_step: Ints,
    pad_end: bool = False,
    pad_value: Value = 0,
    axis: int = -1,
) -> Tensor:
    x, (length, step) = tensor(signal), integers([frame_length, frame_step])
    check_positive(frame_step=step)
    axis = axis_index("frame", integer(axis), x.ndim)
    count = -(-x.shape[axis] // step) if pad_end else max((x.shape[axis] - length) // step + 1, 0)
    if pad_end:
        x = _resize_axis(x, axis, max((count - 1) * step + length, 0), tensor(pad_value, x.dtype))
    return engine.take(x, _compute_frame_indices(count, length, step), axis)


@op("signal.overlap_and_add")
def overlap_and_add(signal: Value, frame_step: Ints) -> Tensor:
    frames, step = convert_with_rank("signal", signal, 2), integer(frame_step)
    check_positive(frame_step=step)
    *batch, count, length = frames.shape
    zeros = engine.full([*batch, max((count - 1) * step + length, 0)], 0, frames.dtype)
    return engine.scatter(
        zeros, [_compute_frame_indices(count, length, step)], frames, Combine.ADD, len(batch)
    )


def _choose_fft_length(frame_length: Ints, fft_length: Ints) -> int:
    check_positive(frame_length=integer(frame_length))
    if fft_length is None:
        return 1 << (integer(frame_length) - 1).bit_length()
    return integer(fft_length)


@op("signal.stft")
def stft(
    signals: Value,
    frame_length: Ints,
    frame_step: Ints,
    fft_length: Ints = None,
    window_fn: Op | None = hann_window,
    pad_end: bool = False,
) -> ComplexTensor:
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn is not None:
        frames = frames * window_fn(frame_length, dtype=frames.dtype)
    return joined(*engine.rfft(frames, _choose_fft_length(frame_length, fft_length)))


@op("signal.inverse_stft")
def inverse_stft(
    stfts: Value,
    frame_length: Ints,
    frame_step: Ints,
    fft_length: Ints = None,
    window_fn: Op | None = hann_window,
) -> Tensor:
    z = _convert_spectrum("stfts", stfts, 2)
    frames = engine.irfft(z.real, z.imag, _choose_fft_length(frame_length, fft_length))
    frames = _resize_axis(frames, -1, integer(frame_length))
    if window_fn is not None:
        frames = frames * window_fn(frame_length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step)


@op("signal.linear_to_mel_weight_matrix")
def linear_to_mel_weight_matrix(
    num_mel_bins: int = 20,
    num_spectrogram_bins: Ints = 129,
    sample_rate: float = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: Any = "float32",
) -> Tensor:
    _check_float_dtype(dtype)
    bin_count = integer(num_spectrogram_bins)
    check_positive(num_mel_bins=num_mel_bins, num_spectrogram_bins=bin_count)
    if not 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2:
        raise ValueError(
            f"The band from {lower_edge_hertz} to {upper_edge_hertz} Hz does not lie within half "
            f"the sample rate, {sample_rate}."
        )
    compute_dtype = "float64" if as_dtype(dtype).name == "float64" else "float32"
    hertz = engine.linspace(0, float(sample_rate) / 2, bin_count, True, compute_dtype)
    low, high = (math.log1p(edge / 700) for edge in (lower_edge_hertz, upper_edge_hertz))
    # Each bin's coordinate on the mel scale, counted in bands.
    mels = (engine.log1p(hertz / 700) - low) * ((num_mel_bins + 1) / (high - low))
    peaks = engine.iota([num_mel_bins], 0, compute_dtype) + 1
    return cast(engine.maximum(1 - engine.abs(mels[:, None] - peaks), 0), dtype)


@op("signal.mfccs_from_log_mel_spectrograms")
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Value) -> Tensor:
    x = convert_with_rank("log_mel_spectrograms", log_mel_spectrograms, 1)
    count = x.shape[-1]
    check_positive(num_mel_bins=count)
    steps = engine.iota([count], 0, "int32")
    # Whole turns are taken out in integers, which keeps the angles exact.
    multiples = (2 * steps[:, None] + 1) * steps % (4 * count)
    angles = cast(multiples, widened(x).dtype) * (math.pi / 2 / count)
    return cast(x @ (engine.cos(angles) * math.sqrt(2 / count)), x.dtype)


COMPLEX_OPS["signal.overlap_and_add"] = partwise(overlap_and_add)
