// The programs that are made from the graph of a replica.
#include "passes/replicas.h"

#include <gtest/gtest.h>

#include "demitasse/demitasse.h"
#include "ops/replicas.h"

namespace demitasse {
namespace {

/// (id, rows, weight) -> the rows minus the sum over all rows, and the weight times that sum.
ir::Graph trace_centering(int64_t row_count) {
  return ir::graph_of(
      [](const Tensors& arguments) {
        const Tensor total = ops::all_reduce(sum(arguments[1]), arguments[0]);
        return Tensors{arguments[1] - total, arguments[2] * total};
      },
      {{DType::kInt32, {}}, {DType::kFloat32, {row_count}}, {DType::kFloat32, {}}});
}

TEST(Replicas, GroupsWithUnevenBatchesShareOneSum) {
  const ir::Graph longer = trace_centering(2), shorter = trace_centering(1);
  const Function merged = jit([&](const Tensors& x) {
    const auto outputs = passes::apply_on_devices(
        {{&longer, {{x[0], true}, {x[1], true}, {x[3]}}},
         {&shorter, {{x[0], true}, {x[2], true}, {x[3]}}}},
        {0, 0, 1}, [](const ir::Op&, const ir::Types&, const ir::Attributes&) { return true; });
    EXPECT_TRUE(outputs[0][0].is_stacked);
    EXPECT_FALSE(outputs[0][1].is_stacked);
    return Tensors{sum(slice_axis(outputs[0][0].tensor, 0, {0, 2})),
                   slice_axis(outputs[1][0].tensor, 0, {2, 3}), outputs[0][1].tensor};
  });
  const Tensors results = merged({Tensor::from_values({0, 1, 2}, {3}, DType::kInt32),
                                  Tensor::from_values({1, 2, 3, 4, 0, 0}, {3, 2}, DType::kFloat32),
                                  Tensor::from_values({0, 0, 5}, {3, 1}, DType::kFloat32),
                                  Tensor::from_values({2}, {}, DType::kFloat32)});
  EXPECT_EQ(results[0].item(), 10 - 4 * 15);
  EXPECT_EQ(results[1].item(), 5 - 15);
  EXPECT_EQ(results[2].item(), 2 * 15);
}

TEST(Replicas, OnlyValuesOfSharedParametersAndSumsHaveFingerprints) {
  const std::vector<passes::Fingerprint> parameters = {std::nullopt, std::nullopt, 7};
  const auto longer = passes::fingerprint_outputs(trace_centering(2), parameters);
  EXPECT_FALSE(longer[0].has_value());
  EXPECT_TRUE(longer[1].has_value());
  EXPECT_EQ(longer, passes::fingerprint_outputs(trace_centering(1), parameters));
  EXPECT_NE(longer, passes::fingerprint_outputs(trace_centering(2), {{}, {}, 8}));
}

}  // namespace
}  // namespace demitasse
