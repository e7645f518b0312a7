#include "backends/cpu/kernels/conv/depthwise.h"

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/isa/unroll.h"

namespace demitasse::kernels {
namespace {

constexpr int64_t kPixelBytes = 2 * kVectorBytes;
/// The windows that are computed side by side.
constexpr int kRun = 7;
/// With two vectors each and two shared operands, these fill sixteen registers.
constexpr int kMaxPixels = kIsa == Isa::kBaseline ? 4 : kRun;
constexpr int kMaxTaps = kIsa == Isa::kBaseline ? 4 : 6;
/// Beside these groups' sums, the registers hold a pixel and a span of gradients.
template <int kSpan>
constexpr int kMaxGroups = (kRegisters - 1) / kSpan > 3 ? 3 : (kRegisters - 1) / kSpan - 1;

DEMITASSE_INLINE void clear_pixels(std::byte* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i, to += kPixelBytes) {
    store_as(to, Floats{});
    store_as(to + kVectorBytes, Floats{});
  }
}

template <typename T>
void stage(const StagedPlane& request) {
  const StagedPlane plane = request;
  constexpr int kWidth = kLanesOf<T>;
  if (!plane.is_padded) {
    int64_t done = 0;
    for (int64_t row = 0; row < plane.rows; ++row) {
      const int64_t start = (plane.top + row) * plane.width + plane.left;
      clear_pixels(plane.to + done * kPixelBytes, start - done);
      done = start + plane.columns;
    }
    clear_pixels(plane.to + done * kPixelBytes, plane.height * plane.width - done);
  }
  for (int64_t row = 0; row < plane.rows; ++row) {
    const std::byte* from = plane.from + row * plane.from_row;
    std::byte* to = plane.to + ((plane.top + row) * plane.width + plane.left) * kPixelBytes;
    if (plane.channels >= 2 * kWidth) {
#pragma GCC unroll 2
      for (int64_t i = 0; i < plane.columns; ++i, from += plane.from_pixel, to += kPixelBytes) {
        store_as(to, load(elements<T>(from)));
        store_as(to + kVectorBytes, load(elements<T>(from) + kWidth));
      }
    } else {
      for (int64_t i = 0; i < plane.columns; ++i, from += plane.from_pixel, to += kPixelBytes) {
        store_as(to, keep_first(load(elements<T>(from)), plane.channels));
        store_as(to + kVectorBytes,
                 keep_first(load(elements<T>(from) + kWidth), plane.channels - kWidth));
      }
    }
  }
}

template <typename T>
[[gnu::noinline]] void store_ragged(const DepthwiseOutput& output, std::byte* to,
                                    const VectorOf<T>* sums, int pixels) {
  for (int i = 0; i < pixels; ++i, to += output.pixel, sums += 2) {
    store_up_to(elements<T>(to), sums[0], output.channels);
    if (output.channels > kLanesOf<T>) {
      store_up_to(elements<T>(to) + kLanesOf<T>, sums[1], output.channels - kLanesOf<T>);
    }
  }
}

/// Fetches what lies ahead of a run of windows that are `kStride` pixels apart.
template <typename T, int kPixels, int kStride>
DEMITASSE_INLINE void fetch(const Upcoming& upcoming, int64_t row, int64_t column) {
  DEMITASSE_UNROLL
  for (int down = 0; down < kStride; ++down) {
    uintptr_t address = upcoming.address + (row * kStride + down) * upcoming.row +
                        column * kStride * upcoming.pixel;
    DEMITASSE_UNROLL
    for (int i = 0; i < kPixels * kStride; ++i, address = opaque(address + upcoming.pixel)) {
      if constexpr (2 * kLanesOf<T> * sizeof(T) > 64) prefetch<1>(address - 64);
      prefetch<1>(address);
    }
  }
}

/// Adds one group of taps to vector `v` of a run's sums. Each pixel is loaded once, for all the
/// windows that it lies in.
template <int kSpan, typename Vector, int kPixels>
DEMITASSE_INLINE void add_group(const std::byte* box, int64_t box_pixel, int stride,
                                const std::byte* weights, const DepthwiseTap* taps, int v,
                                Vector (&sums)[kPixels][2]) {
  const std::byte* pixels = opaque(box + taps->in_box * kPixelBytes) + v * kVectorBytes;
  Vector factors[kSpan];
  DEMITASSE_UNROLL
  for (int k = 0; k < kSpan; ++k) {
    factors[k] = load_as<Vector>(weights + taps[k].in_weights * kPixelBytes + v * kVectorBytes);
  }
  if constexpr (kSpan == 1) {
    DEMITASSE_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      sums[i][v] = multiply_add(load_as<Vector>(pixels + i * box_pixel), factors[0], sums[i][v]);
    }
  } else {
    DEMITASSE_UNROLL
    for (int j = 0; j < (kPixels - 1) * stride + kSpan; ++j) {
      const Vector pixel = in_register(load_as<Vector>(pixels + j * kPixelBytes));
      DEMITASSE_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        const int k = j - i * stride;
        if (k >= 0 && k < kSpan) sums[i][v] = multiply_add(pixel, factors[k], sums[i][v]);
      }
    }
  }
}

/// In each row, the runs of `kPixels` windows from column `first` up to `end`. A stride of zero
/// stands for any.
template <typename T, int kPixels, int kSpan = 1, int kStride = 0>
void convolve_runs(const DepthwiseSweep& sweep, const std::byte* weights,
                   const DepthwiseOutput& output, int64_t first, int64_t end) {
  using Vector = VectorOf<T>;
  // Sixteen registers hold a group's weights only beside the sums of one vector.
  constexpr int kTogether = kSpan == 1 || kRegisters == 32 ? 2 : 1;
  const int64_t box_pixel = kStride > 0 ? kStride * kPixelBytes : sweep.box_pixel;
  const int64_t output_pixel = output.pixel;
  const DepthwiseTap* last = sweep.taps + sweep.tap_count;
  for (int64_t row = 0; row < sweep.rows; ++row) {
    for (int64_t column = first; column < end; column += kPixels) {
      const std::byte* box = sweep.box + row * sweep.box_row + column * box_pixel;
      if constexpr (kStride > 0) {
        fetch<T, kPixels, kStride>(sweep.source, row, column);
        fetch<T, kPixels, 1>(sweep.destination, row, column);
      }
      Vector sums[kPixels][2];
      DEMITASSE_UNROLL
      for (int half = 0; half < 2; half += kTogether) {
        DEMITASSE_UNROLL
        for (int i = 0; i < kPixels; ++i) sums[i][half] = sums[i][half + kTogether - 1] = Vector{};
        for (const DepthwiseTap* taps = sweep.taps; taps != last; taps += kSpan) {
          DEMITASSE_UNROLL
          for (int v = half; v < half + kTogether; ++v) {
            add_group<kSpan>(box, box_pixel, kStride, weights, taps, v, sums);
          }
        }
      }
      std::byte* to = output.data + row * output.row + column * output_pixel;
      if (output.channels >= 2 * kLanesOf<T>) [[likely]] {
        DEMITASSE_UNROLL
        for (int i = 0; i < kPixels; ++i, to = opaque(to + output_pixel)) {
          store_results(elements<T>(to), sums[i][0], sums[i][1]);
        }
      } else {
        Vector spilled[kPixels * 2];
        DEMITASSE_UNROLL
        for (int i = 0; i < kPixels * 2; ++i) spilled[i] = sums[i / 2][i % 2];
        store_ragged<T>(output, to, spilled, kPixels);
      }
    }
  }
}

/// The loop for runs of the full width.
template <typename T, int kPixels>
auto widest_runs(const DepthwiseSweep& sweep) {
  if constexpr (kPixels == kRun) {
    if (sweep.box_pixel == kPixelBytes) {
      if (sweep.span % 7 == 0) return convolve_runs<T, kRun, 7, 1>;
      if (sweep.span % 5 == 0) return convolve_runs<T, kRun, 5, 1>;
      if (sweep.span % 3 == 0) return convolve_runs<T, kRun, 3, 1>;
      if (sweep.span % 2 == 0) return convolve_runs<T, kRun, 2, 1>;
      return convolve_runs<T, kRun, 1, 1>;
    }
    if (sweep.box_pixel == 2 * kPixelBytes) {
      if (sweep.span % 5 == 0) return convolve_runs<T, kRun, 5, 2>;
      if (sweep.span % 3 == 0) return convolve_runs<T, kRun, 3, 2>;
      return convolve_runs<T, kRun, 1, 2>;
    }
  }
  return convolve_runs<T, kPixels>;
}

template <typename T, int... kWidths>
void convolve(const DepthwiseSweep& sweep, const std::byte* weights,
              const DepthwiseOutput& output) {
  static constexpr decltype(&convolve_runs<T, 1>) kByWidth[] = {convolve_runs<T, kWidths + 1>...};
  constexpr int kMost = sizeof...(kWidths);
  const int64_t rest = sweep.columns % kMost;
  const int64_t whole = sweep.columns - rest;
  if (whole > 0) widest_runs<T, kMost>(sweep)(sweep, weights, output, 0, whole);
  if (rest > 0) kByWidth[rest - 1](sweep, weights, output, whole, sweep.columns);
}

template <int kStride>
DEMITASSE_INLINE void fetch_either(const DepthwiseSweep& sweep, bool source, int64_t element_bytes,
                                   int64_t row, int64_t column) {
  const auto of_type = [&]<typename T>(T) {
    if (source) return fetch<T, kRun, kStride>(sweep.source, row, column);
    fetch<T, kRun, 1>(sweep.destination, row, column);
  };
  element_bytes == 2 ? of_type(BFloat16{}) : of_type(float{});
}

/// Adds a run of windows to the sums of some groups of taps. Each pixel is loaded once for a group.
template <int kPixels, int kStride, int kGroups, int kSpan>
DEMITASSE_INLINE void correlate_run(const std::byte* const (&groups)[kGroups], int64_t at,
                                    const std::byte* dy, Floats (&sums)[kGroups][kSpan]) {
  Floats factors[kPixels];
  DEMITASSE_UNROLL
  for (int j = 0; j < (kPixels - 1) * kStride + kSpan; ++j) {
    if (j % kStride == 0 && j / kStride < kPixels) {
      factors[j / kStride] = in_register(load_as<Floats>(dy + j / kStride * kPixelBytes));
    }
    DEMITASSE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const Floats pixel = in_register(load_as<Floats>(groups[group] + at + j * kPixelBytes));
      DEMITASSE_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        const int k = j - i * kStride;
        if (k >= 0 && k < kSpan) {
          sums[group][k] = in_register(multiply_add(pixel, factors[i], sums[group][k]));
        }
      }
    }
  }
}

/// Takes the groups from `taps` on: `kGroups` at a time, and then the rest.
template <int kSpan, int kStride, int kGroups = kMaxGroups<kSpan>>
void correlate_groups(const DepthwiseSweep& sweep, const DepthwiseTap* taps, const std::byte* dy,
                      int64_t dy_row, int64_t element_bytes, std::byte* totals) {
  const DepthwiseTap* last = sweep.taps + sweep.tap_count;
  for (; last - taps >= kGroups * kSpan; taps += kGroups * kSpan) {
    for (int64_t v = 0; v < kPixelBytes; v += kVectorBytes) {
      Floats sums[kGroups][kSpan];
      const std::byte* groups[kGroups];
      DEMITASSE_UNROLL
      for (int i = 0; i < kGroups * kSpan; ++i) {
        sums[i / kSpan][i % kSpan] = Floats{};
        if (i % kSpan == 0) groups[i / kSpan] = sweep.box + taps[i].in_box * kPixelBytes + v;
      }
      // The first pass over each vector fetches one operand.
      const bool fetches = taps == sweep.taps;
      for (int64_t row = 0; row < sweep.rows; ++row) {
        const std::byte* factors = dy + row * dy_row + v;
        int64_t at = row * sweep.box_row;
        int64_t column = 0;
        for (; column + kRun <= sweep.columns; column += kRun) {
          if (fetches) fetch_either<kStride>(sweep, v == 0, element_bytes, row, column);
          correlate_run<kRun, kStride>(groups, at, factors, sums);
          at += kRun * kStride * kPixelBytes;
          factors += kRun * kPixelBytes;
        }
        for (; column < sweep.columns; ++column) {
          correlate_run<1, kStride>(groups, at, factors, sums);
          at += kStride * kPixelBytes;
          factors += kPixelBytes;
        }
      }
      DEMITASSE_UNROLL
      for (int i = 0; i < kGroups * kSpan; ++i) {
        std::byte* total = totals + taps[i].in_weights * kPixelBytes + v;
        store_as(total, load_as<Floats>(total) + sums[i / kSpan][i % kSpan]);
      }
    }
  }
  if constexpr (kGroups > 1) {
    correlate_groups<kSpan, kStride, kGroups - 1>(sweep, taps, dy, dy_row, element_bytes, totals);
  }
}

/// Null if no loop is written for the sweep's span and stride.
auto grouped_correlation(const DepthwiseSweep& sweep) -> decltype(&correlate_groups<3, 1>) {
  if constexpr (kMaxPixels == kRun) {
    if (sweep.box_pixel == kPixelBytes) {
      if (sweep.span % 7 == 0) return correlate_groups<7, 1>;
      if (sweep.span % 5 == 0) return correlate_groups<5, 1>;
      if (sweep.span % 3 == 0) return correlate_groups<3, 1>;
    }
    if (sweep.box_pixel == 2 * kPixelBytes) {
      if (sweep.span % 5 == 0) return correlate_groups<5, 2>;
      if (sweep.span % 3 == 0) return correlate_groups<3, 2>;
    }
  }
  return nullptr;
}

template <typename Vector, int kTaps>
void correlate_taps(const DepthwiseSweep& sweep, const DepthwiseTap* taps, const std::byte* dy,
                    int64_t dy_row, std::byte* totals) {
  Vector sums[kTaps][2];
  const std::byte* pixels[kTaps];
  DEMITASSE_UNROLL
  for (int i = 0; i < kTaps; ++i) {
    sums[i][0] = sums[i][1] = Vector{};
    pixels[i] = opaque(sweep.box + taps[i].in_box * kPixelBytes);
  }
  const int64_t box_pixel = sweep.box_pixel;
  for (int64_t row = 0; row < sweep.rows; ++row) {
    const std::byte* factors = dy + row * dy_row;
    const std::byte* end = factors + sweep.columns * kPixelBytes;
    for (int64_t at = row * sweep.box_row; factors != end;
         factors += kPixelBytes, at = opaque(at + box_pixel)) {
      DEMITASSE_UNROLL
      for (int v = 0; v < 2; ++v) {
        const auto factor = load_as<Vector>(factors + v * kVectorBytes);
        DEMITASSE_UNROLL
        for (int i = 0; i < kTaps; ++i) {
          const auto pixel = load_as<Vector>(pixels[i] + at + v * kVectorBytes);
          sums[i][v] = multiply_add(pixel, factor, sums[i][v]);
        }
      }
    }
  }
  DEMITASSE_UNROLL
  for (int i = 0; i < kTaps * 2; ++i) {
    std::byte* total = totals + taps[i / 2].in_weights * kPixelBytes + i % 2 * kVectorBytes;
    store_as(total, load_as<Vector>(total) + sums[i / 2][i % 2]);
  }
}

template <typename T, int... kCounts>
void correlate(const DepthwiseSweep& sweep, const std::byte* dy, int64_t dy_row, std::byte* sums) {
  using Vector = VectorOf<T>;
  if (const auto grouped = std::is_same_v<T, double> ? nullptr : grouped_correlation(sweep)) {
    return grouped(sweep, sweep.taps, dy, dy_row, sizeof(T), sums);
  }
  static constexpr decltype(&correlate_taps<Vector, 1>) kByCount[] = {
      correlate_taps<Vector, kCounts + 1>...};
  constexpr uint32_t kMost = sizeof...(kCounts);
  const DepthwiseTap* taps = sweep.taps;
  auto left = static_cast<uint32_t>(sweep.tap_count);
  for (uint32_t passes = (left + kMost - 1) / kMost; passes > 0; --passes) {
    const uint32_t count = left / passes;
    kByCount[count - 1](sweep, taps, dy, dy_row, sums);
    taps += count;
    left -= count;
  }
}

template <typename T>
void join_blocks(const std::byte* from, int64_t stride, std::byte* to, int64_t channels,
                 bool accumulate) {
  for (int64_t v = 0; v * kLanesOf<T> < channels; ++v, to += kVectorBytes) {
    auto sum = load(elements<T>(from + (v >> 1) * stride + (v & 1) * kVectorBytes));
    if (accumulate) sum += load(elements<T>(to));
    store_up_to(elements<T>(to), sum, channels - v * kLanesOf<T>);
  }
}

template <typename T, int... kWidths, int... kCounts>
DepthwiseLoops loops_of(std::integer_sequence<int, kWidths...>,
                        std::integer_sequence<int, kCounts...>) {
  return {stage<T>,
          convolve<T, kWidths...>,
          correlate<T, kCounts...>,
          join_blocks<ComputeType<T>>,
          2 * kLanesOf<T>,
          kPixelBytes};
}

DepthwiseLoops loops(DType dtype) {
  return visit_float_type(dtype, []<typename T>(T) {
    constexpr bool kDouble = std::is_same_v<T, double>;
    return loops_of<T>(std::make_integer_sequence<int, kDouble ? 3 : kMaxPixels>{},
                       std::make_integer_sequence<int, kDouble ? 3 : kMaxTaps>{});
  });
}

}  // namespace

template <>
const DepthwiseTable& table_for<DepthwiseTable, kIsa.features>() {
  static constexpr DepthwiseTable kTable = {loops};
  return kTable;
}

}  // namespace demitasse::kernels
