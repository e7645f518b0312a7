// Times fused loops that networks often have, on one thread and on data that stays in cache.
//
//   loop_bench [dtype]
//
// A line gives the best time, in picoseconds an element, for each of several row lengths.
#include <chrono>
#include <cstdio>
#include <functional>

#include "backends/cpu/kernels/loops/loop.h"
#include "base/element.h"
#include "platform/buffer.h"

namespace demitasse::kernels {
namespace {

constexpr int64_t kElements = 48 << 10;

class LoopBuilder {
 public:
  LoopBuilder(DType dtype, int64_t columns)
      : dtype_(dtype), spec_{.shape = {kElements / columns, columns}} {}

  int tensor() { return load(dtype_, {spec_.shape[1], 1}); }
  int per_column() { return load(DType::kFloat32, {0, 1}); }
  int normalised(int x) { return call("multiply_add", x, per_column(), per_column()); }

  int call(std::string_view name, int a, int b = -1, int c = -1) {
    return add({Term::Kind::kCall, name, DType::kFloat32, {a, b, c}});
  }
  void store(int term) { spec_.sinks.push_back({{sinks(), dtype_, {spec_.shape[1], 1}}, term}); }
  void sum_columns(Fold fold, int term, int second = -1) {
    const DType total = fold >= Fold::kPreciseSum ? DType::kFloat64 : DType::kFloat32;
    spec_.sinks.push_back({{sinks(), total, {0, 1}}, term, fold, second});
  }

  double picoseconds() const {
    const KernelPointer kernel = make_loop(spec_, {active_isa(), 1});
    std::vector<std::unique_ptr<Buffer>> buffers;
    std::vector<void*> data;
    for (size_t i = 0; i < spec_.loads.size() + spec_.sinks.size(); ++i) {
      data.push_back(buffers.emplace_back(std::make_unique<Buffer>(4 * kElements))->data());
      for (int64_t j = 0; i < spec_.loads.size() && j < kElements; ++j) {
        write_element(data.back(), spec_.loads[i].dtype, j, static_cast<float>(j % 31) / 8 - 2);
      }
    }
    const Buffer scratch(kernel->scratch_bytes());
    std::chrono::duration<double> best(1);
    for (int repeat = 0; repeat < 300; ++repeat) {
      const auto start = std::chrono::steady_clock::now();
      kernel->run({data.data(), data.data() + spec_.loads.size(), scratch.data()});
      best =
          std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
    }
    return 1e12 * best.count() / static_cast<double>(element_count(spec_.shape));
  }

 private:
  int sinks() const { return static_cast<int>(spec_.sinks.size()); }

  int add(const Term& term) {
    spec_.terms.push_back(term);
    return static_cast<int>(spec_.terms.size() - 1);
  }

  int load(DType dtype, const Strides& strides) {
    const auto slot = static_cast<int>(spec_.loads.size());
    spec_.loads.push_back({slot, dtype, strides});
    return add({.dtype = dtype, .operands = {slot, -1, -1}});
  }

  DType dtype_;
  LoopSpec spec_;
};

void gradient_through(std::string_view slope, LoopBuilder& loop) {
  const int x = loop.tensor();
  const int dy = loop.call("multiply", loop.call(slope, loop.normalised(x)), loop.tensor());
  loop.store(dy);
  loop.sum_columns(Fold::kSum, dy);
  loop.sum_columns(Fold::kDot, dy, loop.call("subtract", x, loop.per_column()));
}

void time_loops(DType dtype) {
  const auto line = [&](const char* name, const std::function<void(LoopBuilder&)>& describe) {
    std::printf("%-22s", name);
    for (const int64_t columns : {24, 32, 144, 672, 1024}) {
      LoopBuilder loop(dtype, columns);
      describe(loop);
      std::printf(" %6.0f", loop.picoseconds());
    }
    std::printf("\n");
  };
  line("norm", [](LoopBuilder& loop) { loop.store(loop.normalised(loop.tensor())); });
  line("norm relu", [](LoopBuilder& loop) {
    loop.store(loop.call("maximum", loop.normalised(loop.tensor()), loop.per_column()));
  });
  for (const char* name : {"silu", "elu", "gelu"}) {
    line(name,
         [&](LoopBuilder& loop) { loop.store(loop.call(name, loop.normalised(loop.tensor()))); });
  }
  line("silu mean", [](LoopBuilder& loop) {
    loop.sum_columns(Fold::kSum, loop.call("silu", loop.normalised(loop.tensor())));
  });
  line("moments", [](LoopBuilder& loop) {
    const int x = loop.tensor();
    loop.sum_columns(Fold::kPreciseSum, x);
    loop.sum_columns(Fold::kPreciseDot, x);
  });
  for (const char* name : {"silu_slope", "gelu_slope"}) {
    line(name, [&](LoopBuilder& loop) { gradient_through(name, loop); });
  }
}

}  // namespace
}  // namespace demitasse::kernels

int main(int count, char** words) {
  demitasse::kernels::time_loops(demitasse::dtype_named(count > 1 ? words[1] : "float32"));
}
