// Reducing a tile along its rows or its columns.
#pragma once

#include "backends/cpu/kernels/isa/vector_primitives.h"
#include "backends/cpu/kernels/loops/instructions.h"

namespace demitasse::kernels {
namespace {  // NOLINT(google-build-namespaces): each build needs its own copy.
namespace folds {

// A rule's `merge` works on vectors of any width and on single totals.

struct Sum {
  static constexpr float kIdentity = 0;
  template <typename V>
  DEMITASSE_INLINE static V merge(V a, V b) {
    return a + b;
  }
  template <typename V>
  DEMITASSE_INLINE static V take(V total, V a, V /*b*/) {
    return total + a;
  }
};

struct Dot : Sum {
  template <typename V>
  DEMITASSE_INLINE static V take(V total, V a, V b) {
    return multiply_add(a, b, total);
  }
};

template <bool Largest>
struct Extreme {
  static constexpr float kIdentity = Largest ? -__builtin_inff() : __builtin_inff();
  template <typename V>
  DEMITASSE_INLINE static V merge(V a, V b) {
    if constexpr (kKeepsEveryNan && std::is_same_v<V, Floats>) {
      return Largest ? larger(a, b) : smaller(a, b);
    }
    return ((Largest ? a > b : a < b) | (a != a)) ? a : b;
  }
  template <typename V>
  DEMITASSE_INLINE static V take(V total, V a, V /*b*/) {
    return merge(total, a);
  }
};

template <typename V>
using ElementOf = std::remove_cvref_t<decltype(V{}[0])>;
template <typename V>
inline constexpr int64_t kWidth = sizeof(V) / sizeof(ElementOf<V>);

template <typename V, typename Stored>
DEMITASSE_INLINE V read(const Stored* from) {
  if constexpr (sizeof(Stored) < sizeof(ElementOf<V>)) {
    return load_as_doubles(from);
  } else {
    return load_as<V>(from);
  }
}

template <typename Rule, typename V>
DEMITASSE_INLINE V identity() {
  return convert<ElementOf<V>>(Rule::kIdentity) - V{};
}

/// `value` in the first `count` lanes, and the rule's identity in the others.
template <typename Rule, typename V>
DEMITASSE_INLINE V keep_first(V value, int64_t count) {
  V index{};
  for (int lane = 0; lane < kWidth<V>; ++lane) index[lane] = static_cast<ElementOf<V>>(lane);
  return index < static_cast<ElementOf<V>>(count) ? value : identity<Rule, V>();
}

template <typename Element, size_t Bytes>
struct Halves {
  typedef Element Half __attribute__((vector_size(Bytes / 2)));  // NOLINT(modernize-use-using)
  Half low;
  Half high;
};

template <typename Rule, typename V>
DEMITASSE_INLINE ElementOf<V> merge_lanes(V value) {
  if constexpr (kWidth<V> == 2) {
    return Rule::merge(value[0], value[1]);
  } else if constexpr (sizeof(V) == 16) {
    // On Arm, GCC would keep a vector that is cast to halves on the stack all along.
    const V merged = Rule::merge(value, __builtin_shufflevector(value, value, 2, 3, 0, 1));
    return Rule::merge(merged[0], merged[1]);
  } else {
    const auto halves = std::bit_cast<Halves<ElementOf<V>, sizeof(V)>>(value);
    return merge_lanes<Rule>(Rule::merge(halves.low, halves.high));
  }
}

/// Each row goes into one total.
template <typename Rule, typename V, typename Stored = ElementOf<V>>
void along_rows(const FoldOperands& operands) {
  using Total = std::conditional_t<std::is_same_v<V, Ints>, int64_t, double>;
  constexpr int64_t kStep = kWidth<V>;
  const bool whole = operands.row_stride == 0;
  const int64_t rows = whole ? 1 : operands.rows;
  const int64_t columns = whole ? operands.rows * operands.columns : operands.columns;
  const auto* a = static_cast<const Stored*>(operands.first);
  const auto* b = static_cast<const Stored*>(operands.second);
  for (int64_t row = 0; row < rows; ++row, a += columns, b += columns) {
    const V none = identity<Rule, V>();
    const auto take = [&](V sum, int64_t i) {
      return Rule::take(sum, read<V>(a + i), read<V>(b + i));
    };
    V sums[4] = {none, none, none, none};
    int64_t i = 0;
    for (; i + 4 * kStep <= columns; i += 4 * kStep) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) sums[j] = take(sums[j], i + j * kStep);
    }
    V sum = Rule::merge(Rule::merge(sums[0], sums[1]), Rule::merge(sums[2], sums[3]));
    for (; i + kStep <= columns; i += kStep) sum = take(sum, i);
    if (i < columns) sum = Rule::merge(sum, keep_first<Rule>(take(none, i), columns - i));
    Total& total = static_cast<Total*>(operands.totals)[row * operands.row_stride];
    total = Rule::merge(total, static_cast<Total>(merge_lanes<Rule>(sum)));
  }
}

template <typename Rule>
DEMITASSE_INLINE void merge_into(double* totals, Doubles value) {
  store_as(totals, Rule::merge(load(totals), value));
}

template <typename Rule>
DEMITASSE_INLINE void merge_into(double* totals, Floats value) {
  float lanes[kLanes];
  store_as(lanes, value);
  merge_into<Rule>(totals, load_as_doubles(lanes));
  merge_into<Rule>(totals + kLanes / 2, load_as_doubles(lanes + kLanes / 2));
}

/// Each column goes into one total; the totals are adjacent.
template <typename Rule, typename V, typename Stored>
void down_columns(const FoldOperands& operands) {
  constexpr int64_t kStep = kWidth<V>;
  const int64_t columns = operands.columns;
  const int64_t span = (operands.row_stride == 0 ? operands.rows : 1) * columns;
  const auto* a = static_cast<const Stored*>(operands.first);
  const auto* b = static_cast<const Stored*>(operands.second);
  auto* totals = static_cast<double*>(operands.totals);
  const V none = identity<Rule, V>();
  const auto take = [&](V sum, int64_t i) {
    return Rule::take(sum, read<V>(a + i), read<V>(b + i));
  };
  for (int64_t start = 0; start < operands.rows * columns; start += span) {
    int64_t column = 0;
    for (; column + 4 * kStep <= columns; column += 4 * kStep) {
      V sums[4] = {none, none, none, none};
      for (int64_t i = start + column; i < start + span; i += columns) {
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j) sums[j] = take(sums[j], i + j * kStep);
      }
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) merge_into<Rule>(totals + column + j * kStep, sums[j]);
    }
    for (; column < columns; column += kStep) {
      V sum = none;
      for (int64_t i = start + column; i < start + span; i += columns) sum = take(sum, i);
      merge_into<Rule>(totals + column, keep_first<Rule>(sum, columns - column));
    }
    totals += operands.row_stride;
  }
}

template <typename Rule, typename V, typename Stored = float>
ReduceFunction by_direction(int64_t column_stride) {
  return column_stride == 0 ? along_rows<Rule, V, Stored> : down_columns<Rule, V, Stored>;
}

inline ReduceFunction find(Fold fold, Lane lane, int64_t column_stride) {
  if (lane == Lane::kInt && column_stride == 0) {
    if (fold == Fold::kMax) return along_rows<Extreme<true>, Ints>;
    if (fold == Fold::kMin) return along_rows<Extreme<false>, Ints>;
  }
  if (column_stride > 1) return nullptr;
  if (lane == Lane::kDouble && (fold == Fold::kSum || fold == Fold::kPreciseSum)) {
    return by_direction<Sum, Doubles, double>(column_stride);
  }
  if (lane != Lane::kFloat) return nullptr;
  if (fold == Fold::kSum) return by_direction<Sum, Floats>(column_stride);
  if (fold == Fold::kDot) return by_direction<Dot, Floats>(column_stride);
  if (fold == Fold::kPreciseSum) return by_direction<Sum, Doubles>(column_stride);
  if (fold == Fold::kPreciseDot) return by_direction<Dot, Doubles>(column_stride);
  if (fold == Fold::kMax) return by_direction<Extreme<true>, Floats>(column_stride);
  if (fold == Fold::kMin) return by_direction<Extreme<false>, Floats>(column_stride);
  return nullptr;
}

}  // namespace folds
}  // namespace
}  // namespace demitasse::kernels
