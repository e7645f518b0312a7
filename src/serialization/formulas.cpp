#include "serialization/formulas.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/message.h"

namespace demitasse::serialization {
namespace {

/// As many as in the scores of an attention over an image's pixels.
constexpr int kMaxFactors = 5;
constexpr int64_t kLargestDivisor = 64;

bool is_uniform(const Shape& values) {
  return std::ranges::count(values, values[0]) == std::ssize(values);
}

/// Two values fit any line, so it takes a third to confirm one.
bool can_confirm(const Shape& values) { return std::set(values.begin(), values.end()).size() >= 3; }

std::optional<int64_t> compute(int64_t a, std::string_view operation, int64_t b) {
  int64_t result = 0;
  if (operation == "max") return std::max(a, b);
  if (operation == "//" && b > 0) return a / b - (a % b < 0 ? 1 : 0);
  const bool fits = (operation == "+" && !__builtin_add_overflow(a, b, &result)) ||
                    (operation == "-" && !__builtin_sub_overflow(a, b, &result)) ||
                    (operation == "*" && !__builtin_mul_overflow(a, b, &result));
  return fits ? std::optional(result) : std::nullopt;
}

/// The slope and the rest, if `values` is a line over `x`.
std::optional<std::pair<int64_t, int64_t>> line_through(const Shape& x, const Shape& values) {
  if (!can_confirm(x)) return std::nullopt;
  const size_t other = std::ranges::find_if(x, [&](int64_t at) { return at != x[0]; }) - x.begin();
  const int64_t slope = (values[other] - values[0]) / (x[other] - x[0]);
  Shape rests;
  for (size_t i = 0; i < x.size(); ++i) {
    const std::optional<int64_t> scaled = compute(slope, "*", x[i]);
    const std::optional<int64_t> rest = scaled ? compute(values[i], "-", *scaled) : scaled;
    if (!rest) return std::nullopt;
    rests.push_back(*rest);
  }
  return is_uniform(rests) ? std::optional(std::pair(slope, rests[0])) : std::nullopt;
}

std::optional<double> factor_of(const std::vector<double>& values, const std::vector<double>& base,
                                double power) {
  const auto factor = [&](size_t i) { return values[i] / std::pow(base[i], power); };
  const auto near = [](double a, double b) { return std::abs(a - b) <= 3e-7 * std::abs(b); };
  if (!std::isfinite(factor(0))) return std::nullopt;
  for (size_t i = 1; i < values.size(); ++i) {
    if (!near(factor(i), factor(0))) return std::nullopt;
  }
  // It nearly always stands for a count, which can be had exactly.
  const double count = std::pow(factor(0), 1 / power);
  const bool counts = near(std::round(count), count) && (factor(0) > 0 || std::abs(power) == 1);
  return counts ? std::pow(std::round(count), power) : factor(0);
}

}  // namespace

FormulaFinder::FormulaFinder(const std::vector<Shape>& sizes)
    : traces_(sizes.size()), size_count_(sizes[0].size()) {
  for (size_t which = 0; which < size_count_; ++which) {
    Shape values;
    for (const Shape& traced : sizes) values.push_back(traced[which]);
    if (which == 0) batch_sizes_ = values;
    remember({values, which == 0 ? Json::Array{int64_t{1}, int64_t{0}}
                                 : Json::Array{static_cast<int64_t>(which)}});
  }
}

FormulaFinder::Term FormulaFinder::apply(const Term& a, std::string_view operation, const Term& b) {
  Shape values;
  for (size_t i = 0; i < traces_; ++i) {
    const std::optional<int64_t> value = compute(a.values[i], operation, b.values[i]);
    if (!value) fail("export", a.values[i], " ", operation, " ", b.values[i], " is too large");
    values.push_back(*value);
  }
  if (!a.stored.is_array() && !b.stored.is_array()) return number(values[0]);
  const int64_t neutral = operation == "*" || operation == "//" ? 1 : 0;
  if (operation != "max" && !b.stored.is_array() && b.values[0] == neutral) return a;
  const Json entry = Json::Array{std::string(operation), a.stored, b.stored};
  const auto position = std::ranges::find(table_, entry.dump(), &Json::dump) - table_.begin();
  if (position == std::ssize(table_)) table_.push_back(entry);
  return {values, Json::Array{static_cast<int64_t>(size_count_) + position}};
}

void FormulaFinder::remember(const Term& term) {
  const bool is_new = std::ranges::find(known_, term.values, &Term::values) == known_.end();
  if (is_new && !is_uniform(term.values)) known_.insert(known_.begin(), term);
}

std::optional<FormulaFinder::Term> FormulaFinder::find(const Shape& values) {
  if (is_uniform(values)) return number(values[0]);
  if (const auto known = std::ranges::find(known_, values, &Term::values); known != known_.end()) {
    std::rotate(known_.begin(), known, known + 1);
    return known_.front();
  }
  std::optional<Term> found;
  if (const auto line = line_through(batch_sizes_, values)) {
    found = {values, Json::Array{line->first, line->second}};
  }
  for (int factors = 1; !found && factors <= kMaxFactors; ++factors)
    found = find_product(values, 0, factors);
  if (!found) found = find_line(values);
  if (!found) found = find_sum(values);
  if (!found) found = find_quotient(values);
  if (found) remember(*found);
  return found;
}

std::optional<FormulaFinder::Term> FormulaFinder::find_product(const Shape& values, size_t first,
                                                               int max_factors) {
  if (is_uniform(values)) return number(values[0]);
  for (size_t which = first; max_factors > 0 && which < known_.size(); ++which) {
    const Term& factor = known_[which];
    Shape rest;
    for (size_t i = 0; i < traces_ && factor.values[i] > 0 && values[i] % factor.values[i] == 0;
         ++i) {
      rest.push_back(values[i] / factor.values[i]);
    }
    if (rest.size() < traces_) continue;
    if (const auto others = find_product(rest, which, max_factors - 1))
      return apply(factor, "*", *others);
  }
  return std::nullopt;
}

std::optional<FormulaFinder::Term> FormulaFinder::find_line(const Shape& values) {
  for (const Term& x : known_) {
    if (const auto line = line_through(x.values, values))
      return apply(apply(x, "*", number(line->first)), "+", number(line->second));
  }
  return std::nullopt;
}

std::optional<FormulaFinder::Term> FormulaFinder::find_sum(const Shape& values) {
  for (const Term& a : known_) {
    for (const Term& b : known_) {
      for (const int64_t sign : {1, -1}) {
        Shape rests;
        for (size_t i = 0; i < traces_; ++i)
          rests.push_back(values[i] - a.values[i] - sign * b.values[i]);
        if (is_uniform(rests) && can_confirm(a.values) && can_confirm(b.values))
          return apply(apply(a, sign > 0 ? "+" : "-", b), "+", number(rests[0]));
      }
    }
  }
  return std::nullopt;
}

std::optional<FormulaFinder::Term> FormulaFinder::find_quotient(const Shape& values) {
  for (int64_t divisor = 2; can_confirm(values) && divisor <= kLargestDivisor; ++divisor) {
    for (const Term& x : known_) {
      // The offsets for which (x + offset) // divisor fits.
      int64_t least = INT64_MIN, most = INT64_MAX;
      for (size_t i = 0; i < traces_; ++i) {
        least = std::max(least, values[i] * divisor - x.values[i]);
        most = std::min(most, values[i] * divisor - x.values[i] + divisor - 1);
      }
      if (least > most) continue;
      const bool rounds_up = least > 0 && least < divisor && most >= divisor - 1;
      const int64_t offset = rounds_up ? divisor - 1 : std::clamp<int64_t>(0, least, most);
      return apply(apply(x, "+", number(offset)), "//", number(divisor));
    }
  }
  return std::nullopt;
}

std::optional<FormulaFinder::Scaled> FormulaFinder::find_scaled(const std::vector<double>& values) {
  // A mean may be over a product that no tensor has as an extent.
  std::vector<Term> factors = known_;
  factors.insert(factors.begin(), number(1));
  for (size_t a = 0; a < factors.size(); ++a) {
    for (size_t b = a; b < factors.size(); ++b) {
      for (size_t c = std::max<size_t>(b, 1); c < factors.size(); ++c) {
        std::vector<double> base(traces_, 1);
        for (size_t i = 0; i < traces_; ++i) {
          for (const size_t which : {a, b, c})
            base[i] *= static_cast<double>(factors[which].values[i]);
        }
        for (const double power : {1.0, -1.0, 0.5, -0.5}) {
          if (const std::optional<double> factor = factor_of(values, base, power)) {
            const Term product = apply(apply(factors[c], "*", factors[b]), "*", factors[a]);
            return Scaled{*factor, product.stored, power};
          }
        }
      }
    }
  }
  return std::nullopt;
}

FormulaValues::FormulaValues(Shape sizes, const Json::Array& table) : values_(std::move(sizes)) {
  for (const Json& entry : table) {
    const Json::Array& parts = entry.items();
    const std::optional<int64_t> value =
        parts.size() == 3 ? compute((*this)(parts[1]), parts[0].text(), (*this)(parts[2]))
                          : std::nullopt;
    if (!value) throw ValueError(concat(entry.dump().substr(0, 60), " is not a formula"));
    values_.push_back(*value);
  }
}

int64_t FormulaValues::operator()(const Json& formula) const {
  if (!formula.is_array()) return formula.integer();
  const Json::Array& terms = formula.items();
  std::optional<int64_t> value;
  if (terms.size() == 1 && static_cast<uint64_t>(terms[0].integer()) < values_.size()) {
    value = values_[terms[0].integer()];
  } else if (terms.size() == 2) {
    value = compute(terms[0].integer(), "*", batch_size());
    if (value) value = compute(*value, "+", terms[1].integer());
  }
  if (!value) throw ValueError(concat(formula.dump().substr(0, 60), " is not a formula"));
  return *value;
}

std::optional<size_t> size_named_by(const Json& formula, size_t size_count) {
  if (!formula.is_array() || formula.items().size() != 1) return std::nullopt;
  const auto which = static_cast<size_t>(formula.items()[0].integer());
  return which < size_count ? std::optional(which) : std::nullopt;
}

}  // namespace demitasse::serialization
