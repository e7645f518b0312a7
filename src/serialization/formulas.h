// Integers of a stored graph that depend on the sizes of its inputs: finding and evaluating them.
#pragma once

#include <optional>

#include "demitasse/tensor.h"
#include "serialization/json.h"

namespace demitasse::serialization {

/// Finds formulas from the values that they take in several traces.
class FormulaFinder {
 public:
  struct Term {
    /// One for each trace.
    Shape values;
    Json stored;
  };

  /// The values are `factor * pow(base, power)`.
  struct Scaled {
    double factor;
    Json base;
    double power;
  };

  /// For each trace, the sizes that it was made with. The first is the batch size.
  explicit FormulaFinder(const std::vector<Shape>& sizes);

  Term number(int64_t value) const { return {Shape(traces_, value), value}; }
  /// The operation is one of + - * // max.
  Term apply(const Term& a, std::string_view operation, const Term& b);
  /// Later formulas may be made of it.
  void remember(const Term& term);

  std::optional<Term> find(const Shape& values);
  /// Up to float32's rounding.
  std::optional<Scaled> find_scaled(const std::vector<double>& values);

  /// The entries that formulas refer to, after the sizes.
  const Json::Array& table() const { return table_; }

 private:
  std::optional<Term> find_product(const Shape& values, size_t first, int max_factors);
  std::optional<Term> find_line(const Shape& values);
  std::optional<Term> find_sum(const Shape& values);
  std::optional<Term> find_quotient(const Shape& values);

  size_t traces_;
  size_t size_count_;
  Shape batch_sizes_;
  /// The last to be asked for comes first. Where several fit, as a level of a network and half of
  /// the one above it may, a node's own operands are the likeliest.
  std::vector<Term> known_;
  Json::Array table_;
};

/// The value of each formula at some sizes. Throws ValueError for one that is not sound.
class FormulaValues {
 public:
  explicit FormulaValues(Shape sizes, const Json::Array& table = {});

  int64_t batch_size() const { return values_[0]; }
  int64_t operator()(const Json& formula) const;

 private:
  Shape values_;
};

/// Which of the sizes the formula is, if it is just one of them.
std::optional<size_t> size_named_by(const Json& formula, size_t size_count);

}  // namespace demitasse::serialization
