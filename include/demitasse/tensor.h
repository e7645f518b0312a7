// An immutable n-dimensional array.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "demitasse/dtype.h"

namespace demitasse {

namespace ir {
struct TensorState;
}

using Shape = std::vector<int64_t>;
/// Negative axes count from the end.
using Axes = std::vector<int64_t>;

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

/// For example "bfloat16[32,56,56,24]".
std::string to_string(const TensorType& type);

/// A cheap handle on dense, row-major data. Inside `jit` it has a type but no values yet.
class Tensor {
 public:
  /// No tensor: what optional arguments default to.
  Tensor() = default;

  /// A plain number is a *weak* scalar. It takes the type of the tensor that it meets, but enters
  /// the arithmetic at no less than float32 precision. Alone, it is a bool, int32 or float32.
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Tensor(Number value)  // NOLINT(google-explicit-constructor): `x * 2` should just work.
      : Tensor(weak(static_cast<WidestOfKind<Number>>(value))) {}

  /// Copies row-major elements of `dtype`.
  static Tensor from_data(const void* data, Shape shape, DType dtype);
  /// Converts `values` to `dtype`, rounding to nearest even.
  static Tensor from_values(const std::vector<double>& values, Shape shape,
                            DType dtype = DType::kFloat32);

  bool defined() const { return state_ != nullptr; }
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  /// The extent of one axis; negative axes count from the end.
  int64_t dim(int64_t axis) const;
  int64_t size() const;
  bool is_weak() const;

  /// False for a tensor that is being traced by `jit`, for which the readers below throw.
  bool has_values() const;
  /// Valid for as long as any handle on this tensor lives.
  const void* data() const;
  std::vector<double> to_vector() const;
  /// The only element.
  double item() const;

 private:
  friend struct ir::TensorState;

  template <typename Number>
  using WidestOfKind =
      std::conditional_t<std::is_same_v<Number, bool>, bool,
                         std::conditional_t<std::is_integral_v<Number>, int64_t, double>>;

  static Tensor weak(bool value);
  static Tensor weak(int64_t value);
  static Tensor weak(double value);

  std::shared_ptr<const ir::TensorState> state_;
};

using Tensors = std::vector<Tensor>;

}  // namespace demitasse
