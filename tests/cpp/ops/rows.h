// The table of cases that harness_test.cpp runs. Testing a new op means adding a row.
#pragma once

#include <string>

#include "demitasse/demitasse.h"
#include "ops/reference.h"

namespace demitasse::op_tests {

struct Input {
  Array array;
  /// By default the type under test.
  std::optional<DType> dtype = std::nullopt;
};

/// Shuffled odd multiples of `unit` in (low, high), which repeat only once all are used. Every
/// float type holds them exactly, and they keep clear of the kinks at round numbers.
Input floats(const Shape& shape, double low = -2, double high = 2, double unit = 1.0 / 64);
/// These numbers, in the type under test.
Input given(const Shape& shape, const Numbers& values);
Input indices(const Shape& shape, const Numbers& values);

struct Row {
  /// An op or a function, then perhaps "/" and a variant. A row that is named after an op in the
  /// table must apply that op.
  std::string name;
  std::vector<Input> inputs;
  Function function;
  /// Shapes are compared without their axes of extent one.
  std::function<Arrays(const Arrays&)> reference;

  /// How many roundings of the largest result are allowed beyond the one of each element.
  double slack = 0;
  /// How many times it can be differentiated.
  int order = 2;
  /// Run over the integer types instead of the floats.
  bool integers = false;
};

class Rows {
 public:
  Row& add(const std::string& name, const std::vector<Input>& inputs,
           Tensor (*function)(const Tensors&), Array (*reference)(const Arrays&));
  Row& add_multiple(const std::string& name, const std::vector<Input>& inputs,
                    Tensors (*function)(const Tensors&), Arrays (*reference)(const Arrays&));
  Row& add(Row row) { return rows_.emplace_back(std::move(row)); }

  const std::vector<Row>& all() const { return rows_; }

 private:
  std::vector<Row> rows_;
};

void add_elementwise_rows(Rows& rows);
void add_reduction_rows(Rows& rows);
void add_movement_rows(Rows& rows);
void add_product_rows(Rows& rows);
void add_factorization_rows(Rows& rows);
void add_loop_rows(Rows& rows);

}  // namespace demitasse::op_tests
