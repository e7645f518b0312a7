// The points are 0, pairs p and -p, and infinity, in that order. A pair shares the sums over even
// and over odd powers, which halves the work.
#include "backends/cpu/kernels/conv/winograd.h"

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/isa/unroll.h"

namespace demitasse::kernels {
namespace {

template <int kSide>
struct Constants {
  static constexpr int kPairs = kSide / 2 - 1;

  /// power[i][j] is the ith p to the jth.
  float power[kPairs][kSide] = {};
  /// The coefficients, in x^2, of the product of x^2 - p^2 over all pairs but the ith.
  float product[kPairs + 1][kPairs + 1] = {};
  /// One over the denominator of each point's Lagrange polynomial.
  float scale[kSide] = {};

  constexpr Constants() {
    // Points spread evenly about 1 lose the fewest digits, and binary fractions are exact.
    constexpr double kChoices[3][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};
    const double* points = kChoices[kPairs - 1];
    for (int i = 0; i <= kPairs; ++i) {
      const double at = i < kPairs ? points[i] * points[i] : 0;
      double denominator = i < kPairs ? 2 * at : 1;
      product[i][0] = 1;
      for (int other = 0; other < kPairs; ++other) {
        if (other == i) continue;
        const double square = points[other] * points[other];
        denominator *= at - square;
        for (int j = kPairs; j >= 0; --j) {
          product[i][j] = (j > 0 ? product[i][j - 1] : 0) - square * product[i][j];
        }
      }
      if (i == kPairs) {
        scale[0] = 1 / denominator;
        continue;
      }
      scale[2 * i + 1] = scale[2 * i + 2] = 1 / denominator;
      for (int j = 0; j < kSide; ++j) power[i][j] = j == 0 ? 1 : power[i][j - 1] * points[i];
    }
    scale[kSide - 1] = 1;
  }
};

template <int kSide>
constexpr Constants<kSide> kConstants;

/// The values at the points of a polynomial with `kLength` coefficients.
template <int kSide, int kLength, bool kScaled>
struct Evaluate {
  static constexpr int kFrom = kLength;
  static constexpr int kTo = kSide;

  DEMITASSE_INLINE static void apply(const Floats (&from)[kFrom], Floats (&to)[kTo]) {
    constexpr const auto& kC = kConstants<kSide>;
    to[0] = kScaled ? from[0] * kC.scale[0] : from[0];
    DEMITASSE_UNROLL
    for (int i = 0; i < kSide / 2 - 1; ++i) {
      const float scale = kScaled ? kC.scale[2 * i + 1] : 1;
      Floats parts[2] = {from[0] * scale, from[1] * (kC.power[i][1] * scale)};
      DEMITASSE_UNROLL
      for (int j = 2; j < kLength; ++j) parts[j % 2] += from[j] * (kC.power[i][j] * scale);
      to[2 * i + 1] = parts[0] + parts[1];
      to[2 * i + 2] = parts[0] - parts[1];
    }
    to[kSide - 1] = from[kLength - 1];
  }
};

/// The transpose of `Evaluate`.
template <int kSide, int kLength, bool kScaled>
struct Collect {
  static constexpr int kFrom = kSide;
  static constexpr int kTo = kLength;

  DEMITASSE_INLINE static void apply(const Floats (&from)[kFrom], Floats (&to)[kTo]) {
    constexpr const auto& kC = kConstants<kSide>;
    DEMITASSE_UNROLL
    for (int i = 0; i < kSide / 2 - 1; ++i) {
      const float scale = kScaled ? kC.scale[2 * i + 1] : 1;
      const Floats parts[2] = {from[2 * i + 1] + from[2 * i + 2],
                               from[2 * i + 1] - from[2 * i + 2]};
      DEMITASSE_UNROLL
      for (int j = 0; j < kLength; ++j) {
        const Floats term = parts[j % 2] * (kC.power[i][j] * scale);
        to[j] = i == 0 ? term : to[j] + term;
      }
    }
    to[0] += kScaled ? from[0] * kC.scale[0] : from[0];
    to[kLength - 1] += from[kSide - 1];
  }
};

/// The transpose of interpolation, without the denominators, which the weights carry.
template <int kSide>
struct Spread {
  static constexpr int kFrom = kSide;
  static constexpr int kTo = kSide;
  static constexpr int kPairs = kSide / 2 - 1;

  /// The sum of every other input from `first` on, times a monic polynomial's coefficients.
  template <int kDegree>
  DEMITASSE_INLINE static Floats combine(const Floats* first, const float* coefficients) {
    Floats sum = first[2 * kDegree];
    DEMITASSE_UNROLL
    for (int j = 0; j < kDegree; ++j) sum += first[2 * j] * coefficients[j];
    return sum;
  }

  DEMITASSE_INLINE static void apply(const Floats (&from)[kFrom], Floats (&to)[kTo]) {
    constexpr const auto& kC = kConstants<kSide>;
    to[0] = combine<kPairs>(from, kC.product[kPairs]);
    DEMITASSE_UNROLL
    for (int i = 0; i < kPairs; ++i) {
      const Floats even = combine<kPairs - 1>(from + 2, kC.product[i]);
      const Floats odd = combine<kPairs - 1>(from + 1, kC.product[i]) * kC.power[i][1];
      to[2 * i + 1] = even + odd;
      to[2 * i + 2] = even - odd;
    }
    to[kSide - 1] = combine<kPairs>(from + 1, kC.product[kPairs]);
  }
};

/// Channels per pass: one cache line of each point, so that no line is visited twice.
constexpr int kVectors = 16 / kLanes;

DEMITASSE_INLINE uint32_t column_mask(const WinogradTile& tile) {
  return (1U << tile.end_column) - (1U << tile.first_column);
}

/// The second half of `to_points`, which does not depend on the pixels' type.
template <typename Step>
[[gnu::noinline]] void columns_to_points(const Floats (&half)[Step::kFrom][kVectors][Step::kTo],
                                         std::byte* to, int64_t point_stride, int64_t channels) {
#pragma GCC unroll 1
  for (int column = 0; column < Step::kTo * kVectors; ++column) {
    const int j = column / kVectors;
    const int v = column % kVectors;
    if (v * kLanes >= channels) continue;
    Floats from[Step::kFrom];
    Floats result[Step::kTo];
    DEMITASSE_UNROLL
    for (int i = 0; i < Step::kFrom; ++i) from[i] = half[i][v][j];
    Step::apply(from, result);
    std::byte* point = to + j * Step::kTo * point_stride + v * kVectorBytes;
    DEMITASSE_UNROLL
    for (int i = 0; i < Step::kTo; ++i, point += point_stride) store_as(point, result[i]);
  }
}

template <typename Step, typename T>
void to_points(const WinogradTile& request, const std::byte* image, std::byte* points) {
  const WinogradTile tile = request;
  const uint32_t columns = column_mask(tile);
  Floats half[Step::kFrom][kVectors][Step::kTo];
  for (int i = 0; i < Step::kFrom; ++i) {
    if (i < tile.first_row || i >= tile.end_row) std::memset(half[i], 0, sizeof(half[i]));
  }
  for (int64_t c = 0; c < tile.channels; c += kVectors * kLanes) {
    for (int i = tile.first_row; i < tile.end_row; ++i) {
#pragma GCC unroll 1
      for (int v = 0; v < kVectors; ++v) {
        int64_t at = tile.corner + i * tile.row + (c + v * kLanes) * int64_t{sizeof(T)};
        Floats from[Step::kFrom];
        DEMITASSE_UNROLL
        for (int j = 0; j < Step::kFrom; ++j, at += tile.pixel) {
          from[j] = (columns >> j & 1) != 0 ? load(elements<T>(image + at)) : Floats{};
        }
        Step::apply(from, half[i][v]);
      }
    }
    columns_to_points<Step>(half, points + c * 4, tile.point_stride, tile.channels - c);
  }
}

/// The first half of `from_points`.
template <typename Step>
[[gnu::noinline]] void columns_from_points(const std::byte* points, int64_t point_stride,
                                           Floats (&half)[Step::kTo][kVectors][Step::kFrom]) {
#pragma GCC unroll 1
  for (int column = 0; column < Step::kFrom * kVectors; ++column) {
    const int j = column / kVectors;
    const int v = column % kVectors;
    const std::byte* point = points + j * Step::kFrom * point_stride + v * kVectorBytes;
    Floats from[Step::kFrom];
    Floats result[Step::kTo];
    DEMITASSE_UNROLL
    for (int i = 0; i < Step::kFrom; ++i, point += point_stride) from[i] = load_as<Floats>(point);
    Step::apply(from, result);
    DEMITASSE_UNROLL
    for (int i = 0; i < Step::kTo; ++i) half[i][v][j] = result[i];
  }
}

template <typename T>
[[gnu::noinline]] void store_row(const WinogradTile& tile, std::byte* to, const Floats* row,
                                 int64_t count) {
  for (int j = 0; j < tile.end_column; ++j, to += tile.pixel) {
    store_up_to(elements<T>(to), tile.accumulate ? row[j] + load(elements<T>(to)) : row[j], count);
  }
}

/// Tiles of results start at their first row and column.
template <typename Step, typename T>
void from_points(const WinogradTile& request, const std::byte* points, std::byte* image) {
  const WinogradTile tile = request;
  Floats half[Step::kTo][kVectors][Step::kFrom];
  for (int64_t c = 0; c < tile.channels; c += kVectors * kLanes) {
    columns_from_points<Step>(points + c * 4, tile.point_stride, half);
    for (int i = 0; i < tile.end_row; ++i) {
#pragma GCC unroll 1
      for (int v = 0; v < kVectors; ++v) {
        const int64_t count = tile.channels - c - v * kLanes;
        if (count <= 0) break;
        std::byte* to =
            image + (tile.corner + i * tile.row + (c + v * kLanes) * int64_t{sizeof(T)});
        Floats result[Step::kTo];
        Step::apply(half[i][v], result);
        if (kIsa != Isa::kBaseline && count >= kLanes && !tile.accumulate) {
          DEMITASSE_UNROLL
          for (int j = 0; j < Step::kTo; ++j) {
            if (j < tile.end_column) store(elements<T>(to + j * tile.pixel), result[j]);
          }
        } else {
          Floats spilled[Step::kTo];
          DEMITASSE_UNROLL
          for (int j = 0; j < Step::kTo; ++j) spilled[j] = result[j];
          store_row<T>(request, to, spilled, count);
        }
      }
    }
  }
}

template <typename T, size_t kShape = 0>
WinogradTransforms transforms_of(size_t shape) {
  if constexpr (kShape + 1 < sizeof(kWinogradShapes) / sizeof(WinogradShape)) {
    if (shape != kShape) return transforms_of<T, kShape + 1>(shape);
  }
  constexpr WinogradShape kS = kWinogradShapes[kShape];
  return {to_points<Spread<kS.side>, T>, to_points<Evaluate<kS.side, kS.outputs(), false>, T>,
          from_points<Collect<kS.side, kS.outputs(), false>, T>,
          to_points<Evaluate<kS.side, kS.window, true>, float>,
          from_points<Collect<kS.side, kS.window, true>, float>};
}

WinogradTransforms transforms(size_t shape, DType dtype) {
  if (dtype == DType::kFloat16) return transforms_of<Float16>(shape);
  return dtype == DType::kBFloat16 ? transforms_of<BFloat16>(shape) : transforms_of<float>(shape);
}

}  // namespace

template <>
const WinogradTable& table_for<WinogradTable, kIsa.features>() {
  static constexpr WinogradTable kTable = {transforms};
  return kTable;
}

}  // namespace demitasse::kernels
