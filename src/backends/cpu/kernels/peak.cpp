#include "backends/cpu/kernels/peak.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/loops/instructions.h"
#include "backends/cpu/threading/threads.h"
#include "platform/buffer.h"

namespace demitasse::kernels {
namespace {

/// Long enough for a core to reach its full speed, and measured in time since emulators are slow.
constexpr double kMinSeconds = 0.005;
constexpr int64_t kCopiedBytes = int64_t{128} << 20;
constexpr int64_t kPieceBytes = 1 << 20;

template <typename Work>
double best_seconds(const Work& work) {
  double best = 1e300;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
  }
  return best;
}

}  // namespace

Peak measure_peak(const Target& target) {
  const auto peak_work = dispatch<VectorInstructions>(target.isa).peak_work;
  int64_t rounds = 1000;
  double arithmetic = 0;
  while (arithmetic < kMinSeconds) {
    rounds *= 4;
    arithmetic = best_seconds([&] {
      parallel_for(target.threads, target.threads, [&](int64_t, int) { peak_work(rounds); });
    });
  }
  const Buffer memory(2 * kCopiedBytes);
  std::memset(memory.data(), 1, memory.size());
  const double copying = best_seconds([&] {
    parallel_for(kCopiedBytes / kPieceBytes, target.threads, [&](int64_t piece, int) {
      std::byte* from = memory.data() + piece * kPieceBytes;
      std::memcpy(from + kCopiedBytes, from, kPieceBytes);
    });
  });
  return {peak_work(1) * rounds * target.threads / arithmetic, 2 * kCopiedBytes / copying};
}

}  // namespace demitasse::kernels
