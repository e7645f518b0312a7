#include "ops/reference.h"

#include <cmath>
#include <numbers>

namespace demitasse::op_tests {

void for_each_index(const Shape& shape, const std::function<void(const Index&)>& visit) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  Index index(shape.size(), 0);
  for (int64_t i = 0; i < count; ++i) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Array Array::filled(const Shape& shape, double value) {
  return generate(shape, [value](const Index&) { return value; });
}

Array Array::generate(const Shape& shape, const std::function<double(const Index&)>& element) {
  Array array = {shape, {}};
  for_each_index(shape, [&](const Index& index) { array.values.push_back(element(index)); });
  return array;
}

size_t Array::offset(const Index& index) const {
  const int64_t* position = index.data() + (index.size() - shape.size());
  int64_t offset = 0;
  for (const int64_t extent : shape) {
    offset = offset * extent + (extent == 1 ? 0 : *position);
    ++position;
  }
  return offset;
}

Array Array::map_lines(size_t axis, int64_t length,
                       const std::function<Numbers(const Numbers&)>& transform) const {
  Shape starts = shape, mapped = shape;
  starts[axis] = 1;
  mapped[axis] = length;
  Array result = filled(mapped);
  for_each_index(starts, [&](const Index& start) {
    Index index = start;
    Numbers line;
    for (index[axis] = 0; index[axis] < shape[axis]; ++index[axis]) line.push_back((*this)[index]);
    line = transform(line);
    for (index[axis] = 0; index[axis] < length; ++index[axis]) result[index] = line[index[axis]];
  });
  return result;
}

Array Array::reduce(const Axes& axes, const std::function<double(const Numbers&)>& combine) const {
  Array result = {shape, {}};
  for (const int64_t axis : axes) result.shape[axis] = 1;
  std::vector<Numbers> groups(filled(result.shape).values.size());
  for_each_index(
      shape, [&](const Index& index) { groups[result.offset(index)].push_back((*this)[index]); });
  for (const Numbers& group : groups) result.values.push_back(combine(group));
  return result;
}

Array Array::transposed(const Axes& permutation) const {
  Shape moved;
  for (const int64_t axis : permutation) moved.push_back(shape[axis]);
  return generate(moved, [&](const Index& index) {
    Index source(index.size());
    for (size_t axis = 0; axis < index.size(); ++axis) source[permutation[axis]] = index[axis];
    return (*this)[source];
  });
}

double sum_of(const Numbers& numbers) {
  double total = 0;
  for (const double number : numbers) total += number;
  return total;
}

double mean_of(const Numbers& numbers) {
  return sum_of(numbers) / static_cast<double>(numbers.size());
}

double variance_of(const Numbers& numbers) {
  const double mean = mean_of(numbers);
  Numbers squares = numbers;
  for (double& number : squares) number = (number - mean) * (number - mean);
  return mean_of(squares);
}

Numbers softmax_of(const Numbers& numbers) {
  Numbers weights = numbers;
  for (double& weight : weights) weight = std::exp(weight);
  const double total = sum_of(weights);
  for (double& weight : weights) weight /= total;
  return weights;
}

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

}  // namespace demitasse::op_tests
