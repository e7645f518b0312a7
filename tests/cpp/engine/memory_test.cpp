// How much memory programs take, and that it stops growing.
#include "api/lru_cache.h"
#include "engine/against_float64.h"
#include "engine/architectures.h"
#include "engine/compilation.h"
#include "engine/throws.h"
#include "ops/expect.h"
#include "platform/buffer.h"

namespace demitasse::engine_tests {
namespace {

using namespace op_tests;

Program training_step(Network& network, const Tensors& batch) {
  return {[&](const Tensors& x) { return Tensors{network.train(x[0], x[1])}; },
          {batch[0].type(), batch[1].type()}};
}

TEST(Memory, ASteadyStepAllocatesNoTensor) {
  for (const Architecture& architecture : small_architectures()) {
    Network network(architecture, kF16);
    const Tensors batch = network.batch(0);
    const Program step = training_step(network, batch);
    Tensors held;
    for (int run = 0; run < 2; ++run) held = step(batch);
    const int64_t before = Buffer::allocation_count();
    for (int run = 0; run < 3; ++run) held = step(batch);
    EXPECT_EQ(Buffer::allocation_count(), before) << architecture.name;
  }
}

TEST(Memory, ProgramsForManyShapesShareOneArena) {
  const Variable total(vec({0}));
  const Function add = jit([&](const Tensors& x) {
    total.assign(total.read() + sum(cumsum(x[0], 0)));
    return Tensors{};
  });
  const Tensors inputs = {ones({3000}), ones({20}), ones({100})};
  for (const Tensor& x : inputs) add({x});
  const int64_t before = Buffer::allocation_count();
  for (const Tensor& x : inputs) add({x});
  EXPECT_EQ(Buffer::allocation_count(), before);
  expect_close(total.read(), {3000 * 3001 + 20 * 21 + 100 * 101});
}

TEST(Memory, AChainOfKernelsReusesItsBuffers) {
  const TensorType type = {kF32, {64, 4096}};
  const auto chain = [](const Tensors& x) {
    Tensor y = x[0];
    for (int link = 0; link < 20; ++link) y = tanh(cumsum(y, link % 2));
    return Tensors{sum(y)};
  };
  EXPECT_LE(arena_bytes(Program(chain, {type})), 4 * 64 * 4096 * 4);
}

TEST(Memory, ADeepStackKeepsFewOfItsWeightsPackedAtATime) {
  constexpr int64_t kLayers = 32, kWidth = 512;
  std::vector<TensorType> types(1 + kLayers, {kF32, {kWidth, kWidth}});
  const auto stack = [](const Tensors& x) {
    Tensor y = x[0];
    for (size_t layer = 1; layer < x.size(); ++layer) y = relu(matmul(y, x[layer]));
    return Tensors{y};
  };
  for (const int threads : {1, 2, 64}) {
    const CompilationScope scope({.threads = threads});
    const Program program(stack, types);
    EXPECT_NE(program.describe().find("pack"), std::string::npos);
    EXPECT_LE(arena_bytes(program), kLayers * kWidth * kWidth * 4 / 2) << threads << " threads";
  }
}

TEST(Memory, TenTimesTheBatchTakesAtMostElevenTimesAsMuch) {
  for (Architecture architecture : large_architectures()) {
    const auto bytes = [&] {
      Network network(architecture, kBF16);
      return arena_bytes(training_step(network, network.batch(0)));
    };
    const int64_t usual = bytes();
    architecture.input[0] *= 10;
    EXPECT_LE(bytes(), 11 * usual) << architecture.name;
  }
}

TEST(Memory, TooMuchIsRefusedBeforeAnyStateChanges) {
  const Variable runs(vec({0}));
  const auto outer_sums = [&](const Tensors& x) {
    runs.assign(runs.read() + 1);
    const Tensor table = cumsum(cumsum(x[0] * expand_dims(x[0], {1}), 0), 1);
    return Tensors{max(table)};
  };
  const Function compiled = jit(outer_sums);
  // Its square takes four tebibytes.
  const Tensor wide = ones({1 << 20});
  EXPECT_TRUE(throws<MemoryError>("are available", [&] { compiled({wide}); }));
  expect_close(runs.read(), {0});
  EXPECT_TRUE(throws<MemoryError>("multiply", [&] { outer_sums({wide}); }));
  expect_close(compiled({ones({3})})[0], {9});
}

TEST(Caches, JitKeepsAsManyShapesAsFitInMemory) {
  int traces = 0;
  const Function total = jit([&](const Tensors& x) {
    ++traces;
    return Tensors{sum(x[0])};
  });
  for (int64_t length = 2; length < 202; ++length) {
    expect_close(total({ones({length})})[0], {static_cast<double>(length)});
    total({ones({1})});
  }
  EXPECT_EQ(traces, 201);
  expect_close(total({ones({2})})[0], {2});
  EXPECT_EQ(traces, 201);
}

TEST(Caches, EntriesAreFreedByWeightButTheLatestStays) {
  api::LruCache<size_t> cache(10, [](const size_t& weight) { return weight; });
  const auto add = [&](size_t weight) {
    return std::weak_ptr(
        cache.get(std::to_string(weight), [&] { return std::make_shared<size_t>(weight); }));
  };
  const auto four = add(4), five = add(5), three = add(3);
  EXPECT_TRUE(four.expired() && !five.expired() && !three.expired());
  const auto twenty = add(20);
  EXPECT_TRUE(five.expired() && three.expired() && !twenty.expired());
}

TEST(Caches, TheLeastRecentlyUsedEntryIsFreed) {
  api::LruCache<int> cache(2);
  const auto get = [&](const char* key, int fresh) {
    return cache.get(key, [&] { return std::make_shared<int>(fresh); });
  };
  const std::weak_ptr first = get("first", 1), second = get("second", 2);
  EXPECT_EQ(*get("first", -1), 1);
  EXPECT_EQ(*get("third", 3), 3);
  EXPECT_FALSE(first.expired());
  EXPECT_TRUE(second.expired());
  EXPECT_EQ(*get("second", 4), 4);
}

}  // namespace
}  // namespace demitasse::engine_tests
