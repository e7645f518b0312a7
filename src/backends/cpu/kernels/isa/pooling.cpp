#include "backends/cpu/kernels/conv/pooling_loops.h"
#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/isa/unroll.h"

namespace demitasse::kernels {
namespace {

/// For values that `T` holds exactly, which therefore need no rounding.
template <typename T>
DEMITASSE_INLINE void store_exact(T* to, VectorOf<T> value, int64_t count) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (count >= kLanes) [[likely]] {
      return store_as(to, truncate_bfloat16(value));
    }
  }
  store_up_to(to, value, count);
}

/// The offsets of a window's taps in an array whose pixels have `pixel` elements.
struct AnyTaps {
  AnyTaps(const PoolRun& run, int64_t pixel) : count(run.tap_count), taps(run.taps), pixel(pixel) {}
  int64_t offset(int64_t tap) const { return taps[tap] * pixel; }

  int64_t count;
  const int64_t* taps;
  int64_t pixel;
};

/// The same for the commonest window, in registers.
struct FourTaps {
  FourTaps(const PoolRun& run, int64_t pixel)
      : offsets{0, run.taps[1] * pixel, run.taps[2] * pixel, run.taps[3] * pixel} {}
  int64_t offset(int64_t tap) const { return offsets[tap]; }

  static constexpr int64_t count = 4;
  int64_t offsets[count];
};

/// In each lane, the number of the first tap that holds the maximum.
template <typename Taps, typename T>
DEMITASSE_INLINE auto first_maximum(const Taps& taps, const T* x) {
  auto best = load(x);
  decltype(best < best) winner = {};
  decltype(best < best) number = {};
#pragma GCC unroll 3
  for (int64_t tap = 1; tap < taps.count; ++tap) {
    const auto value = load(x + taps.offset(tap));
    const auto wins = ~(value <= best) & (best == best);
    number += 1;
    best = wins ? value : best;
    winner = wins ? number : winner;
  }
  return winner;
}

template <typename T, PoolPass kPass, typename Taps = AnyTaps>
void pool(const PoolRun& request) {
  if constexpr (kPass == PoolPass::kMax && std::is_same_v<Taps, AnyTaps>) {
    if (request.tap_count == 4) return pool<T, kPass, FourTaps>(request);
  }
  const PoolRun run = request;
  const Taps taps(run, run.pixel);
  using Vector = VectorOf<T>;
  const Vector count = splat(static_cast<ComputeType<T>>(greater(1, taps.count)));
  for (int64_t window = 0; window < run.windows; ++window) {
    T* y = elements<T>(run.y) + window * run.pixel;
    for (int64_t c = 0; c < run.channels; c += kLanesOf<T>) {
      const int64_t at = window * run.stride * run.pixel + c;
      Vector result = {};
      if constexpr (kPass == PoolPass::kMax) {
        result -= __builtin_inff();
        Ints unordered = {};
#pragma GCC unroll 4
        for (int64_t tap = 0; tap < taps.count; ++tap) {
          const Vector value = load(elements<T>(run.x) + at + taps.offset(tap));
          result = value > result ? value : result;
          unordered |= Ints(value != value);
        }
        store_exact(y + c, Vector(Ints(result) | unordered), run.channels - c);
      } else if constexpr (kPass == PoolPass::kMaxSelect) {
        if (taps.count > 0) {
          auto winner = first_maximum(taps, elements<T>(run.x) + at);
          for (int64_t tap = 0; tap < taps.count; ++tap, winner -= 1) {
            result = winner == 0 ? load(elements<T>(run.t) + at + taps.offset(tap)) : result;
          }
        }
        store_exact(y + c, result, run.channels - c);
      } else {
        for (int64_t tap = 0; tap < taps.count; ++tap) {
          result += load(elements<T>(run.x) + at + taps.offset(tap));
        }
        store_up_to(y + c, result / count, run.channels - c);
      }
    }
  }
}

template <typename T, PoolPass kPass, bool kAdds, typename Taps = AnyTaps>
void spread(const PoolRun& request) {
  if constexpr (kPass == PoolPass::kMaxGrad && !kAdds && std::is_same_v<Taps, AnyTaps>) {
    if (request.tap_count == 4) return spread<T, kPass, kAdds, FourTaps>(request);
  }
  const PoolRun run = request;
  const Taps taps(run, run.pixel);
  const Taps dx_taps(run, kAdds ? run.dx_pixel : run.pixel);
  using Vector = VectorOf<T>;
  using Stored = std::conditional_t<kAdds, ComputeType<T>, T>;
  if (taps.count == 0) return;
  const Vector count = splat(static_cast<ComputeType<T>>(taps.count));
  for (int64_t window = 0; window < run.windows; ++window) {
    for (int64_t c = 0; c < run.channels; c += kLanesOf<T>) {
      Vector dy = load(elements<T>(run.dy) + window * run.pixel + c);
      decltype(dy < dy) winner = {};
      if constexpr (kPass == PoolPass::kMaxGrad) {
        winner = first_maximum(taps, elements<T>(run.x) + window * run.stride * run.pixel + c);
      } else {
        dy = round_to<Stored>(dy / count);
      }
      Stored* dx = elements<Stored>(run.dx) + window * run.stride * run.dx_pixel + c;
#pragma GCC unroll 4
      for (int64_t tap = 0; tap < taps.count; ++tap, winner -= 1) {
        Stored* to = dx + dx_taps.offset(tap);
        const Vector share =
            kPass == PoolPass::kMaxGrad ? Vector(Ints(dy) & Ints(winner == 0)) : dy;
        if constexpr (kAdds) {
          store(to, load(to) + share);
        } else {
          store_exact(to, share, run.channels - c);
        }
      }
    }
  }
}

PoolingTable::Loop loop(PoolPass pass, DType dtype, bool adds) {
  return visit_float_type(dtype, [&]<typename T>(T) -> PoolingTable::Loop {
    using enum PoolPass;
    if (pass == kMax) return pool<T, kMax>;
    if (pass == kMaxSelect) return pool<T, kMaxSelect>;
    if (pass == kAverage) return pool<T, kAverage>;
    if (pass == kMaxGrad) return adds ? spread<T, kMaxGrad, true> : spread<T, kMaxGrad, false>;
    return adds ? spread<T, kAverageGrad, true> : spread<T, kAverageGrad, false>;
  });
}

}  // namespace

template <>
const PoolingTable& table_for<PoolingTable, kIsa.features>() {
  static constexpr PoolingTable kTable = {loop};
  return kTable;
}

}  // namespace demitasse::kernels
