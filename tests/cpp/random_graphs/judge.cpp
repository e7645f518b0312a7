#include "random_graphs/judge.h"

#include <algorithm>
#include <cmath>

#include "base/message.h"
#include "engine/network.h"
#include "ops/expect.h"
#include "ops/support.h"

namespace demitasse::random_graphs {
namespace {

using engine_tests::noise;
using op_tests::kF16;
using op_tests::kF64;

constexpr int kMaxSamples = 24;
/// A stored cotangent can be a little larger than those that are seen between nodes.
constexpr double kLargestSafeCotangent = 1000;

/// Kernels that do not round to 16 bits are allowed the noise of long sums and fast functions.
/// In float64 the truth has that noise too, and no wider type holds the totals.
double unit_of(DType dtype) {
  return op_tests::roundoff(dtype) * (dtype == kF64 ? 4096 : size_of(dtype) == 2 ? 1 : 16);
}

/// Infinite for a NaN.
double distance(const Tensor& a, const Tensor& b) {
  const op_tests::Numbers first = a.to_vector(), second = b.to_vector();
  double largest = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    const double gap = std::abs(first[i] - second[i]);
    largest = std::isnan(gap) ? INFINITY : std::max(largest, gap);
  }
  return largest;
}

double magnitude(const Tensor& x) { return distance(x, zeros_like(x)); }

}  // namespace

Judge::Judge(const Recipe& recipe)
    : recipe_(recipe), truth_(recipe.run(recipe.arguments(kF64), kF64)) {
  for (const Tensor& result : truth_) {
    tolerances_.push_back(4 * unit_of(recipe.dtype) * std::max(1.0, magnitude(result)));
  }
}

Tensor Judge::disturbance(const Shape& shape) {
  // Equal elements round the same way, so part of it is shared along some axes.
  Shape shared = shape;
  for (int64_t& extent : shared) extent = generator_() % 2 == 0 ? 1 : extent;
  const double unit = unit_of(recipe_.dtype) / 2;
  const Tensor own = noise(shape, generator_(), kF64, unit);
  return own + noise(shared, generator_(), kF64, unit);
}

void Judge::measure_sensitivity() {
  const auto slope_only = [](const Tensor& x) { return x - stop_gradient(x); };
  const double slope_unit = op_tests::roundoff(compute_type(recipe_.dtype));
  Tensors values;
  const auto disturb = [&](int node, const Tensor& x) {
    const Tensor scaled = x * (1 + disturbance(x.shape()));
    // Moving an exact value could break a tie that every type sees alike.
    if (recipe_.nodes[node].is_exact) {
      return values.emplace_back(stop_gradient(x) + slope_only(scaled));
    }
    Tensor y = scaled + disturbance(x.shape()) / 4;
    // A slope such as the sigmoid's y * (1 - y) errs by a rounding of one, however small it is.
    for (const int operand : recipe_.nodes[node].operands) {
      const Shape& shape = values[operand].shape();
      if (!ops::broadcasts_to(shape, x.shape())) continue;
      y = y + slope_only(values[operand]) * noise(shape, generator_(), kF64, slope_unit);
    }
    return values.emplace_back(y);
  };
  const Tensors moved = recipe_.run(recipe_.arguments(kF64), kF64, disturb);
  for (size_t i = 0; i < truth_.size(); ++i) {
    tolerances_[i] = std::max(tolerances_[i], 6 * distance(moved[i], truth_[i]));
  }
  ++samples_;
}

bool Judge::may_overflow() const {
  if (recipe_.dtype != kF16 || recipe_.watched.empty()) return false;
  Tensors probes;
  for (const Node& node : recipe_.nodes) probes.push_back(zeros_like(node.value));
  const Tensors cotangents = grad([&](const Tensors& offsets) {
    const auto probe = [&](int node, const Tensor& x) { return x + offsets[node]; };
    return Tensors{recipe_.forward(recipe_.arguments(kF64), kF64, probe).back()};
  })(probes);
  return std::ranges::any_of(cotangents,
                             [](const Tensor& x) { return magnitude(x) > kLargestSafeCotangent; });
}

testing::AssertionResult Judge::accepts(const Tensors& results) {
  for (size_t i = 0; i < truth_.size(); ++i) {
    const size_t outputs = recipe_.outputs.size();
    const std::string name = i < outputs
                                 ? concat("%", recipe_.outputs[i])
                                 : concat("the gradient of %", recipe_.watched[i - outputs]);
    if (results[i].shape() != truth_[i].shape()) {
      return testing::AssertionFailure() << name << " is a " << to_string(results[i].type());
    }
    const double error = distance(results[i], truth_[i]);
    if (std::isinf(error) && i >= outputs && may_overflow()) continue;
    while (error > tolerances_[i] && samples_ < kMaxSamples) measure_sensitivity();
    if (error > tolerances_[i]) {
      return testing::AssertionFailure()
             << name << ", of size " << magnitude(truth_[i]) << ", is off by " << error
             << " where roundings explain " << tolerances_[i];
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Judge::gradients_match_differences() const {
  constexpr double kStep = 1e-7;
  Tensors above = recipe_.arguments(kF64), below = above;
  const std::vector<int> inputs = recipe_.inputs();
  double slope = 0, size = 1;
  for (size_t i = 0; i < recipe_.watched.size(); ++i) {
    const auto place = std::ranges::find(inputs, recipe_.watched[i]) - inputs.begin();
    const Tensor direction = noise(above[place].shape(), 1000 + i, kF64);
    above[place] = above[place] + kStep * direction;
    below[place] = below[place] - kStep * direction;
    const Tensor terms = truth_[recipe_.outputs.size() + i] * direction;
    slope += sum(terms).item();
    size += sum(abs(terms)).item();
  }
  for (size_t i = 0; i < recipe_.outputs.size(); ++i) size += 0.01 * sum(abs(truth_[i])).item();
  const double rise =
      (recipe_.forward(above, kF64).back() - recipe_.forward(below, kF64).back()).item();
  return testing::AssertionResult(std::abs(rise / (2 * kStep) - slope) <= 1e-6 * size)
         << "the gradients give a slope of " << slope << ", but differences give "
         << rise / (2 * kStep);
}

}  // namespace demitasse::random_graphs
