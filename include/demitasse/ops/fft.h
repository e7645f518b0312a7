// Discrete Fourier transforms along the last axis, of any length.
#pragma once

#include <optional>

#include "demitasse/tensor.h"

namespace demitasse {

/// Complex numbers, as two tensors of one shape.
struct ComplexPair {
  Tensor real;
  Tensor imag;
};

ComplexPair fft(const ComplexPair& x);
/// The inverse of `fft`: it divides by the length.
ComplexPair ifft(const ComplexPair& x);

/// The first length / 2 + 1 frequencies of a real signal, cut or padded with zeros to `length`.
ComplexPair rfft(const Tensor& x, std::optional<int64_t> length = std::nullopt);
/// The real signal of `length` with these frequencies; by default 2 * (frequencies - 1) long.
Tensor irfft(const ComplexPair& x, std::optional<int64_t> length = std::nullopt);

}  // namespace demitasse
