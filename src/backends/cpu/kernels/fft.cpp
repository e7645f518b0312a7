#include "backends/cpu/kernels/fft.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

namespace demitasse::kernels {
namespace {

/// Not std::complex, whose product calls a library to sort out infinities.
struct Complex {
  double real = 0;
  double imag = 0;

  /// exp(-2 pi i numerator / denominator)
  static Complex turn(int64_t numerator, int64_t denominator) {
    const double angle =
        -2 * std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator);
    return {std::cos(angle), std::sin(angle)};
  }

  Complex conjugate() const { return {real, -imag}; }
  Complex operator+(Complex other) const { return {real + other.real, imag + other.imag}; }
  Complex operator-(Complex other) const { return {real - other.real, imag - other.imag}; }
  Complex operator*(Complex other) const {
    return {real * other.real - imag * other.imag, real * other.imag + imag * other.real};
  }
};

/// Stockham's transform for a power of two. It needs a second array but no bit reversal.
class PowerOfTwo {
 public:
  explicit PowerOfTwo(int64_t size) : size_(size), roots_(size / 2) {
    for (int64_t i = 0; i < size / 2; ++i) roots_[i] = Complex::turn(i, size);
  }

  int64_t size() const { return size_; }

  /// Exchanges the pointers as need be, so that the result is in `data`.
  void transform(Complex*& data, Complex*& spare) const {
    const int64_t half = size_ / 2;
    for (int64_t run = 1; run <= half; run *= 2) {
      for (int64_t start = 0; start < half; start += run) {
        const Complex root = roots_[start];
        for (int64_t i = start; i < start + run; ++i) {
          const Complex a = data[i], b = data[i + half];
          spare[start + i] = a + b;
          spare[start + run + i] = (a - b) * root;
        }
      }
      std::swap(data, spare);
    }
  }

 private:
  int64_t size_;
  std::vector<Complex> roots_;
};

int64_t working_size(int64_t length) {
  const auto size = static_cast<uint64_t>(length);
  return static_cast<int64_t>(std::has_single_bit(size) ? size : std::bit_ceil(2 * size - 1));
}

/// Other lengths go by Bluestein's way: the transform is a convolution with a chirp.
template <typename T>
class Fft final : public RangedKernel {
 public:
  Fft(const Target& target, int64_t rows, int64_t length)
      : RangedKernel(working_size(length) == length ? "fft stockham" : "fft bluestein", target,
                     rows, rows * working_size(length) * 256,
                     2 * working_size(length) * sizeof(Complex)),
        length_(length),
        core_(working_size(length)) {
    if (core_.size() != length) prepare_chirp();
  }

 private:
  void prepare_chirp() {
    const int64_t size = core_.size();
    std::vector<Complex> work(2 * size);
    Complex *data = work.data(), *spare = data + size;
    const Complex scale = {1 / static_cast<double>(size), 0};
    // `phase` is i * i, reduced as it goes so that the angle stays exact.
    for (int64_t i = 0, phase = 0; i < length_; phase = (phase + 2 * i + 1) % (2 * length_), ++i) {
      chirp_.push_back(Complex::turn(phase, 2 * length_));
      data[i] = data[(size - i) % size] = chirp_[i].conjugate() * scale;
    }
    core_.transform(data, spare);
    response_.assign(data, data + size);
  }

  void convolve_with_chirp(Complex*& data, Complex*& spare) const {
    for (int64_t i = 0; i < length_; ++i) data[i] = data[i] * chirp_[i];
    std::fill(data + length_, data + core_.size(), Complex());
    core_.transform(data, spare);
    // Conjugating before and after turns the forward transform into the inverse.
    for (int64_t i = 0; i < core_.size(); ++i) data[i] = (data[i] * response_[i]).conjugate();
    core_.transform(data, spare);
    for (int64_t i = 0; i < length_; ++i) data[i] = data[i].conjugate() * chirp_[i];
  }

  void run_items(const Arguments& arguments, Range rows) const override {
    auto* data = reinterpret_cast<Complex*>(arguments.scratch);
    Complex* spare = data + core_.size();
    for (int64_t at = rows.begin * length_; at < rows.end * length_; at += length_) {
      for (int64_t i = 0; i < length_; ++i) {
        data[i] = {arguments.input<T>(0)[at + i], arguments.input<T>(1)[at + i]};
      }
      if (chirp_.empty()) {
        core_.transform(data, spare);
      } else {
        convolve_with_chirp(data, spare);
      }
      for (int64_t i = 0; i < length_; ++i) {
        arguments.output<T>(0)[at + i] = static_cast<T>(data[i].real);
        arguments.output<T>(1)[at + i] = static_cast<T>(data[i].imag);
      }
    }
  }

  int64_t length_;
  PowerOfTwo core_;
  std::vector<Complex> chirp_;
  std::vector<Complex> response_;
};

}  // namespace

KernelPointer make_fft(const Target& target, DType dtype, int64_t rows, int64_t length) {
  if (dtype == DType::kFloat32) return std::make_unique<Fft<float>>(target, rows, length);
  return std::make_unique<Fft<double>>(target, rows, length);
}

}  // namespace demitasse::kernels
