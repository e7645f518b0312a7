// The pass that shares out a batch. Jobs of several processes are tested from Python.
#include "passes/partition.h"

#include <gtest/gtest.h>

#include "backends/cpu/lowering/lowered.h"
#include "demitasse/demitasse.h"
#include "ir/trace.h"
#include "ops/primitives.h"

namespace demitasse::engine_tests {
namespace {

constexpr int64_t kBatch = 7;

/// Batch statistics, a mask, a maximum over the batch, and the gradient of a weight.
Tensors step(const Tensors& x) {
  const auto loss = [&](const Tensors& weight) {
    const Tensor y = matmul(x[0], weight[0]);
    const Moments statistics = moments(y, 0, true);
    const Tensor kept =
        random::dropout(random::key(1), batch_norm(y, statistics.mean, statistics.variance), 0.5);
    return Tensors{mean(square(kept + 1))};
  };
  return {grad(loss)({x[1]})[0], max(x[0], 0)};
}

const ir::Types kTypes = {{DType::kFloat32, {kBatch, 50}}, {DType::kFloat32, {50, 40}}};

ir::Graph part(const passes::Share& share) {
  return passes::partition(
      passes::shard(ir::graph_of(step, kTypes), {{0}, {}}, kBatch, cpu::supports), share);
}

std::vector<std::string> messages_in(const ir::Graph& graph) {
  std::vector<std::string> messages;
  for (const ir::Node& node : graph.nodes()) {
    if (node.is(ops::kStartSum)) messages.push_back(to_string(graph.type(node.operands[1])));
  }
  return messages;
}

TEST(Partition, OneRankComputesWhatTheWholeGraphDoes) {
  Tensors arguments = {random::normal(random::key(2), kTypes[0].shape),
                       random::normal(random::key(3), kTypes[1].shape)};
  const Tensors want = step(arguments);
  arguments.push_back(zeros({}, DType::kInt32));
  const ir::Graph graph = part({kBatch, 0, kBatch, 0, 1});
  const Tensors got = jit([&](const Tensors& x) { return ir::replay(graph, x); })(arguments);
  for (size_t i = 0; i < want.size(); ++i) EXPECT_LT(max(abs(got[i] - want[i])).item(), 1e-5);
}

TEST(Partition, EveryRankSendsTheSameFewMessages) {
  // The two statistics; their two gradients; and the weight's gradient with three maxima a column.
  const std::vector<std::string> want = {"float64[80]", "float32[80]", "float32[2150]"};
  EXPECT_EQ(messages_in(part({kBatch, 0, 4, 0, 3})), want);
  EXPECT_EQ(messages_in(part({kBatch, 7, 7, 2, 3})), want);
}

TEST(Partition, NoRankWorksOnTheRowsOfAnother) {
  const ir::Graph graph = part({kBatch, 4, 7, 1, 2});
  const std::vector<bool> used = graph.used_values();
  for (ir::ValueId value = 0; value < std::ssize(used); ++value) {
    const Shape& shape = graph.type(value).shape;
    EXPECT_FALSE(used[value] && !shape.empty() && shape[0] == kBatch)
        << to_string(graph.type(value));
  }
}

}  // namespace
}  // namespace demitasse::engine_tests
