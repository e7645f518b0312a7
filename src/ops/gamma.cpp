// The gamma functions. They are sums of fixed length, so that they have every derivative and run on
// any device.
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/support.h"

namespace demitasse::ops {
namespace {

/// Stirling's series, at an argument that is first raised to where the series is precise.
Tensor log_gamma(const Tensor& z) {
  constexpr int kRise = 8;
  const Tensor raised = z + kRise;
  const Tensor inverse_square = reciprocal(square(raised));
  Tensor series = 1.0 / 156;
  for (double term : {-691.0 / 360360, 1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12})
    series = term + series * inverse_square;
  Tensor result = raised * (log(raised) - 1) - log(raised / (2 * std::numbers::pi)) / 2;
  for (int k = 0; k < kRise; ++k) result = result - log(z + k);
  return result + series / raised;
}

/// The integral of (t / x)^b exp(x - t) / t over the t below x, where `side` is -1, or above it,
/// where `side` is 1. It must be the side that lacks the peak at b.
Tensor tail_integral(const Tensor& b, const Tensor& x, const Tensor& side, double spacing) {
  // The double-exponential rule, in v = |log(t / x)|, scaled to how fast the integrand falls.
  const Tensor nodes = arange(-3.5, 4, spacing, DType::kFloat64);
  const Tensor reach = stop_gradient(reciprocal(abs(x - b) + sqrt(x)));
  const auto per_node = [](const Tensor& value) { return expand_dims(value, {-1}); };
  const Tensor distances = exp(nodes - exp(-nodes));
  const Tensor v = per_node(side * reach) * distances;
  const Tensor heights = exp(per_node(b) * v - per_node(x) * expm1(v));
  return reach * sum(heights * (spacing * distances * (1 + exp(-nodes))), {-1});
}

/// For finite, positive `x`. The integral is that of a + 1, which is smooth for small `a` too.
Tensor lower_gamma_ratio(const Tensor& a, const Tensor& x, DType result) {
  const Tensor b = a + 1;
  const Tensor below = x < b;
  const Tensor step = exp(a * log(x) - x - log_gamma(b));
  const double spacing = result == DType::kFloat64 ? 1.0 / 16 : 1.0 / 8;
  const Tensor side = 1 - 2 * cast(below, DType::kFloat64);
  const Tensor tail = x * step * tail_integral(b, x, side, spacing);
  return minimum(step + where(below, tail, 1 - tail), 1);
}

}  // namespace
}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor lgamma(const Tensor& x) {
  const Tensor z = cast(x, DType::kFloat64);
  const Tensor infinite = isinf(z);
  const Tensor reflected = (z <= 0) & ~infinite;
  // Each branch gets harmless values where it is not taken, or its gradient would spread NaN.
  const Tensor direct = log_gamma(where(infinite, 1, where(reflected, 1 - z, z)));
  const Tensor sine = abs(sin(std::numbers::pi * where(reflected, z - round(z), 0.5)));
  const Tensor finite = where(reflected, std::log(std::numbers::pi) - log(sine) - direct, direct);
  return cast(where(infinite, std::numeric_limits<double>::infinity(), finite),
              float_type(x.dtype()));
}

Tensor gammainc(const Tensor& a, const Tensor& x) {
  broadcast_shapes("gammainc", a.shape(), x.shape());
  const DType dtype = float_type(result_type({a, x}));
  const Tensor order = cast(a, DType::kFloat64);
  const Tensor end = cast(x, DType::kFloat64);
  // Each branch gets harmless values where it is not taken, or its gradient would spread NaN.
  const Tensor ordinary = (end > 0) & isfinite(end) & isfinite(order);
  const Tensor inside =
      lower_gamma_ratio(where(ordinary, order, 1), where(ordinary, end, 1), dtype);
  const Tensor at_zero = end == 0;
  // At zero, this power has the function's value and slope.
  const Tensor start = power(where(at_zero, end, 1), where(at_zero, order, 1));
  const Tensor edge = where(at_zero, start, cast(isinf(end), DType::kFloat64));
  const Tensor defined = (order >= 0) & (end >= 0) & (ordinary | (order != end));
  return cast(
      where(defined, where(ordinary, inside, edge), std::numeric_limits<double>::quiet_NaN()),
      dtype);
}

}  // namespace demitasse
