// float64 arrays with plain loops, for references that owe nothing to the engine.
#pragma once

#include <functional>
#include <vector>

#include "demitasse/tensor.h"

namespace demitasse::op_tests {

using Index = std::vector<int64_t>;
using Numbers = std::vector<double>;

/// Visits each index in row-major order.
void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit);

struct Array {
  Shape shape;
  Numbers values;

  static Array filled(const Shape& shape, double value = 0);
  static Array generate(const Shape& shape, const std::function<double(const Index&)>& element);

  /// The index may be one into any shape that this array broadcasts to.
  double operator[](const Index& index) const { return values[offset(index)]; }
  double& operator[](const Index& index) { return values[offset(index)]; }

  /// Replaces each line along `axis` by what `transform` makes of it, `length` numbers.
  Array map_lines(size_t axis, int64_t length,
                  const std::function<Numbers(const Numbers&)>& transform) const;
  /// Replaces the elements along `axes` by one number; the axes stay.
  Array reduce(const Axes& axes, const std::function<double(const Numbers&)>& combine) const;
  Array transposed(const Axes& permutation) const;

 private:
  size_t offset(const Index& index) const;
};

using Arrays = std::vector<Array>;

double sum_of(const Numbers& numbers);
double mean_of(const Numbers& numbers);
double variance_of(const Numbers& numbers);
Numbers softmax_of(const Numbers& numbers);
double normal_cdf(double x);

}  // namespace demitasse::op_tests
