// What attention does to a tile of scores between its products.
#pragma once

#include <cstdint>

namespace demitasse::kernels {

/// Laid out as the op's settings are.
struct ScoreSettings {
  float scale;
  /// The score of a hidden key.
  float fill;
  /// Zero for none.
  float cap;
  /// What dropout multiplies the weights that it keeps by.
  float gain;
};

/// Laid out as the op's draws are. Key j is kept if the hash of `position` + j reaches `threshold`.
struct RowDraws {
  uint32_t position;
  uint32_t key0;
  uint32_t key1;
  int32_t threshold;
};

struct KeyRange {
  int32_t begin;
  int32_t end;
};

/// One query of one head. Pointers are to key 0, or null.
struct QueryRow {
  /// Its row in the results.
  int64_t index;
  /// Keys outside it are hidden.
  KeyRange visible;
  /// Keys outside it have no weight.
  KeyRange reach;
  const uint8_t* mask;
  const float* bias;
  const RowDraws* draws;
  float* bias_gradient;
  /// The largest score so far, and the sum of the exponentials below it. In the backward pass,
  /// `total` is the inverse of that sum.
  float most;
  float total;
  /// The dot product of its result and that result's cotangent.
  float agreement;
  /// Whether the hidden keys have weight too.
  bool is_wide;
};

/// Rows of floats with room for whole vectors.
struct FloatRows {
  float* first;
  int64_t stride;

  float* operator[](int64_t row) const { return first + row * stride; }
  FloatRows from(int64_t row, int64_t column) const { return {(*this)[row] + column, stride}; }
};

struct ScoreTile {
  ScoreSettings settings;
  bool zeroes_hidden;
  bool keeps_non_finite;
  QueryRow* rows;
  int64_t row_count;
  KeyRange keys;
  /// Scaled products on entry, and weights afterwards.
  FloatRows scores;
};

struct ScoreTable {
  /// Updates each row's statistics, and rescales the `width` sums that it has mixed so far.
  void (*weigh)(const ScoreTile& tile, FloatRows mixed, int64_t width);
  /// Turns the gradients of the weights into those of the scaled products.
  void (*pull_back)(const ScoreTile& tile, FloatRows gradients);
  /// to = from * factor, or to += from * factor
  void (*scale)(const float* from, float factor, float* to, int64_t count, bool accumulate);
  bool (*are_finite)(FloatRows rows, int64_t row_count, int32_t width);
};

}  // namespace demitasse::kernels
