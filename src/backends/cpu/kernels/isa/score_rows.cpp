#include "backends/cpu/kernels/attention/score_rows.h"

#include <cfloat>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/isa/real_vectors.h"
#include "backends/cpu/kernels/isa/unroll.h"
#include "backends/cpu/kernels/loops/instructions.h"
#include "backends/cpu/kernels/loops/vector_math.h"

namespace demitasse::kernels {
namespace {

using Math = VectorMath<RealVectors>;

constexpr Ints kLaneNumbers = []<int... kLane>(std::integer_sequence<int, kLane...>) {
  return Ints{kLane...};
}(std::make_integer_sequence<int, kLanes>{});

/// For x of at most zero. It is exactly zero below -88.
DEMITASSE_INLINE Floats decay(Floats x) {
  return Math::exp2_times(Math::at_least(x, -88), Math::kLog2E);
}

/// Whether every score of the row is its scaled product.
DEMITASSE_INLINE bool is_plain(const ScoreTile& tile, const QueryRow& row) {
  return row.visible.begin <= tile.keys.begin && row.visible.end >= tile.keys.end &&
         row.mask == nullptr && row.bias == nullptr && tile.settings.cap == 0 &&
         (tile.keys.end - tile.keys.begin) % kLanes == 0;
}

DEMITASSE_INLINE Ints sees(const QueryRow& row, int32_t key) {
  const Ints keys = kLaneNumbers + key;
  const Ints within = (keys >= row.visible.begin) & (keys < row.visible.end);
  return row.mask == nullptr ? within : within & (load_bytes(row.mask + key) != 0);
}

DEMITASSE_INLINE Floats after_dropout(Floats weights, const RowDraws& draws, int32_t key,
                                      float gain) {
  const UInts positions = UInts(kLaneNumbers + key) + draws.position;
  const auto bits = Ints(keyed_hash(positions, UInts{} + draws.key0, UInts{} + draws.key1));
  return bits >= draws.threshold ? weights * gain : Floats{};
}

struct Adjusted {
  Floats scores;
  /// Their derivative by the products.
  Floats slopes;
  Ints seen;
};

/// Lanes past the tile's last key get minus infinity.
DEMITASSE_INLINE Adjusted adjust(const ScoreTile& tile, const QueryRow& row, int32_t key,
                                 Floats scores) {
  Floats slopes = splat(1.0F);
  if (row.bias != nullptr) scores += load(row.bias + key);
  if (tile.settings.cap != 0) {
    const Floats squashed = Math::tanh(scores / tile.settings.cap);
    scores = squashed * tile.settings.cap;
    slopes -= squashed * squashed;
  }
  if (row.bias != nullptr && !tile.keeps_non_finite) {
    slopes = scores < -FLT_MAX ? Floats{} : slopes;
    scores = Math::at_least(scores, -FLT_MAX);
  }
  const Ints seen = sees(row, key);
  scores = seen ? scores : splat(tile.settings.fill);
  return {kLaneNumbers + key < tile.keys.end ? scores : splat(-Math::kInfinity), slopes, seen};
}

void scale(const float* from, float factor, float* to, int64_t count, bool accumulate) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats scaled = load(from + i) * factor;
    store_up_to(to + i, accumulate ? scaled + load(to + i) : scaled, count - i);
  }
}

bool are_finite(FloatRows rows, int64_t row_count, int32_t width) {
  Ints is_non_finite = {};
  for (int32_t column = 0; column < width; column += kLanes) {
    const Ints is_inside = kLaneNumbers + column < width;
    for (int64_t row = 0; row < row_count; ++row) {
      is_non_finite |= is_inside & (load(rows[row] + column) * 0.0F != 0.0F);
    }
  }
  const Floats counts = is_non_finite ? splat(1.0F) : Floats{};
  return across_lanes(counts, [](Floats a, Floats b) { return a + b; }) == 0;
}

DEMITASSE_INLINE float largest_score(const ScoreTile& tile, const QueryRow row, float* scores) {
  const int32_t count = tile.keys.end - tile.keys.begin;
  Floats most = splat(row.most), other = most;
  if (is_plain(tile, row)) {
    int32_t j = 0;
    for (; j + 2 * kLanes <= count; j += 2 * kLanes) {
      most = larger_or_second(load(scores + j), most);
      other = larger_or_second(load(scores + j + kLanes), other);
    }
    if (j < count) most = larger_or_second(load(scores + j), most);
  } else {
    for (int32_t j = 0; j < count; j += kLanes) {
      const Floats adjusted = adjust(tile, row, tile.keys.begin + j, load(scores + j)).scores;
      store(scores + j, adjusted);
      most = larger_or_second(adjusted, most);
    }
  }
  return across_lanes(larger_or_second(most, other), larger_or_second<Floats>);
}

[[gnu::flatten]] void weigh(const ScoreTile& given, FloatRows mixed, int64_t width) {
  const ScoreTile tile = given;
  const int32_t count = tile.keys.end - tile.keys.begin;
  // All maxima first, so that no row's exponentials wait for a reduction across lanes.
  for (int64_t i = 0; i < tile.row_count; ++i) {
    QueryRow& row = tile.rows[i];
    const float most = largest_score(tile, row, tile.scores[i]);
    if (most > row.most && row.total != 0) {
      const float shrinkage = decay(splat(row.most - most))[0];
      row.total *= shrinkage;
      scale(mixed[i], shrinkage, mixed[i], width, false);
    }
    row.most = most;
  }
  for (int64_t i = 0; i < tile.row_count; ++i) {
    const QueryRow row = tile.rows[i];
    float* scores = tile.scores[i];
    Floats total = {};
#pragma GCC unroll 4
    for (int32_t j = 0; j < count; j += kLanes) {
      const Floats weights = decay(load(scores + j) - row.most);
      total += weights;
      store(scores + j, weights);
    }
    tile.rows[i].total += across_lanes(total, [](Floats a, Floats b) { return a + b; });
    if (tile.zeroes_hidden && !is_plain(tile, row)) {
      for (int32_t j = 0; j < count; j += kLanes) {
        store(scores + j, sees(row, tile.keys.begin + j) ? load(scores + j) : Floats{});
      }
    }
    if (row.draws == nullptr) continue;
    const RowDraws draws = *row.draws;
#pragma GCC unroll 2
    for (int32_t j = 0; j < count; j += kLanes) {
      store(scores + j,
            after_dropout(load(scores + j), draws, tile.keys.begin + j, tile.settings.gain));
    }
  }
}

template <bool kPlain, bool kDrops>
DEMITASSE_INLINE void pull_back_row(const ScoreTile& tile, const QueryRow row, float* scores,
                                    float* gradients) {
  const RowDraws draws = kDrops ? *row.draws : RowDraws{};
  const int32_t count = tile.keys.end - tile.keys.begin;
#pragma GCC unroll 2
  for (int32_t j = 0; j < count; j += kLanes) {
    const int32_t key = tile.keys.begin + j;
    Adjusted adjusted = {load(scores + j), {}, {}};
    if constexpr (!kPlain) adjusted = adjust(tile, row, key, adjusted.scores);
    const Floats shares = decay(adjusted.scores - row.most) * row.total;
    Floats weights = kDrops ? after_dropout(shares, draws, key, tile.settings.gain) : shares;
    Floats gradient = kDrops ? weights * load(gradients + j) - shares * row.agreement
                             : shares * (load(gradients + j) - row.agreement);
    if constexpr (!kPlain) {
      if (tile.zeroes_hidden) weights = adjusted.seen ? weights : Floats{};
      gradient = adjusted.seen ? gradient * adjusted.slopes : Floats{};
      if (row.bias_gradient != nullptr) store_up_to(row.bias_gradient + key, gradient, count - j);
    }
    store(scores + j, weights);
    store(gradients + j, gradient);
  }
}

[[gnu::flatten]] void pull_back(const ScoreTile& given, FloatRows gradients) {
  const ScoreTile tile = given;
  for (int64_t i = 0; i < tile.row_count; ++i) {
    const QueryRow& row = tile.rows[i];
    const bool plain = is_plain(tile, row), drops = row.draws != nullptr;
    if (plain && drops) pull_back_row<true, true>(tile, row, tile.scores[i], gradients[i]);
    if (plain && !drops) pull_back_row<true, false>(tile, row, tile.scores[i], gradients[i]);
    if (!plain && drops) pull_back_row<false, true>(tile, row, tile.scores[i], gradients[i]);
    if (!plain && !drops) pull_back_row<false, false>(tile, row, tile.scores[i], gradients[i]);
  }
}

}  // namespace

template <>
const ScoreTable& table_for<ScoreTable, kIsa.features>() {
  static constexpr ScoreTable kTable = {weigh, pull_back, scale, are_finite};
  return kTable;
}

}  // namespace demitasse::kernels
