// Deciding whether results differ from float64 by more than roundings can explain.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "random_graphs/recipe.h"

namespace demitasse::random_graphs {

/// No fixed tolerance suits every graph. Where a few roundings of the result are not enough, this
/// finds how far the result moves in float64 when every value and every cotangent is disturbed by
/// about one rounding.
class Judge {
 public:
  explicit Judge(const Recipe& recipe);

  /// `results` are those of `Recipe::run`.
  testing::AssertionResult accepts(const Tensors& results);
  /// Whether the float64 gradients match a central difference in a random direction.
  testing::AssertionResult gradients_match_differences() const;

 private:
  Tensor disturbance(const Shape& shape);
  void measure_sensitivity();
  bool may_overflow() const;

  const Recipe& recipe_;
  Tensors truth_;
  /// For each result.
  std::vector<double> tolerances_;
  int samples_ = 0;
  std::mt19937 generator_{1};
};

}  // namespace demitasse::random_graphs
