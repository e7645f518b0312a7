// Combining elements along axes.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <utility>

#include "demitasse/tensor.h"

namespace demitasse {

inline constexpr std::nullopt_t kAllAxes = std::nullopt;

/// One axis, a list of axes, or `kAllAxes`. An empty list is no axes, not all of them.
class AxisSet {
 public:
  // NOLINTBEGIN(google-explicit-constructor): `sum(x, 0)` and `sum(x, {0, 1})` should just work.
  AxisSet(std::nullopt_t /*all*/) {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  AxisSet(Integer axis) : axes_(Axes{static_cast<int64_t>(axis)}) {}
  AxisSet(std::initializer_list<int64_t> axes) : axes_(axes) {}
  AxisSet(Axes axes) : axes_(std::move(axes)) {}
  AxisSet(std::optional<Axes> axes) : axes_(std::move(axes)) {}
  // NOLINTEND(google-explicit-constructor)

  /// Nothing for all axes.
  const std::optional<Axes>& listed() const { return axes_; }

 private:
  std::optional<Axes> axes_;
};

// With `keepdims`, the reduced axes stay, with extent one. Sums and products of bools and of
// integers narrower than 32 bits are int32, or uint32 for the unsigned ones.

Tensor sum(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);
Tensor prod(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);
Tensor mean(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);
/// Propagates NaN. Equal maxima share the gradient.
Tensor max(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);
Tensor min(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);
Tensor all(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);
Tensor any(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);
/// log(sum(exp(x))), without overflow.
Tensor logsumexp(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false);

/// The sum of squared deviations, divided by the count less `ddof`.
Tensor var(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false,
           int64_t ddof = 0);
/// The square root of `var`.
Tensor stddev(const Tensor& x, const AxisSet& axes = kAllAxes, bool keepdims = false,
              int64_t ddof = 0);

/// The position of the first maximum or NaN, in the flattened tensor if there is no `axis`.
/// It is an int32 wherever that can hold it.
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = std::nullopt, bool keepdims = false);
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = std::nullopt, bool keepdims = false);

/// Running sums, from the end if `reverse` is set. Bools count as int32.
Tensor cumsum(const Tensor& x, int64_t axis, bool reverse = false);
Tensor cumprod(const Tensor& x, int64_t axis, bool reverse = false);

}  // namespace demitasse
