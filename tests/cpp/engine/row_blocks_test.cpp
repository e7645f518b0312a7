// Wide products that are computed a block of rows at a time.
#include "passes/row_blocks.h"

#include "backends/cpu/lowering/lowered.h"
#include "base/message.h"
#include "engine/against_float64.h"
#include "ir/trace.h"
#include "ops/primitives.h"
#include "passes/simplify.h"

namespace demitasse::engine_tests {
namespace {

using namespace op_tests;

constexpr int64_t kClasses = 40;

/// The operands are the states, the weights and the bias.
Tensor logits_of(const Tensors& x) { return matmul(x[0], x[1]) + x[2]; }

Tensor labels_of(const Tensors& x) {
  return random::randint(random::key(1), {x[0].dim(0), x[0].dim(1)}, 0, x[2].dim(0));
}

Tensor token_losses(const Tensors& x, const Tensor& logits) {
  return sparse_categorical_crossentropy(labels_of(x), logits, true);
}

Tensor loss_and_accuracy(const Tensors& x) {
  const Tensor hits = cast(argmax(logits_of(x), -1) == labels_of(x), x[0].dtype());
  return stack({mean(token_losses(x, logits_of(x))), mean(hits)});
}

struct Head {
  const char* name;
  bool has_blocks;
  Formula formula;
};

const Head kLanguageHeads[] = {
    {"with accuracy", true, loss_and_accuracy},
    {"capped, and weighted by sample", true,
     [](const Tensors& x) {
       const Tensor by_sample = iota({x[0].dim(0), 1, 1}, 0, x[0].dtype()) + 1;
       return token_losses(x, tanh(logits_of(x) / 3) * by_sample);
     }},
    {"from probabilities and smoothed labels", true,
     [](const Tensors& x) {
       const Tensor target = one_hot(labels_of(x), kClasses, -1, x[0].dtype()) * 0.5 + 0.0125;
       return categorical_crossentropy(target, softmax(logits_of(x)));
     }},
    {"distilled", true,
     [](const Tensors& x) {
       const Tensor teacher = softmax(stop_gradient(matmul(tanh(x[0]), x[1])));
       return sum(teacher * log_softmax(logits_of(x)));
     }},
    {"whose gradient needs the whole loss", false,
     [](const Tensors& x) { return sqrt(mean(token_losses(x, logits_of(x)))); }},
    {"centred over the rows", false,
     [](const Tensors& x) {
       return token_losses(x, logits_of(x) - mean(logits_of(x), {0, 1}) / 2);
     }},
    {"that are the result", false, logits_of},
};

TEST(RowBlocks, GiveTheResultsOfTheWholeProduct) {
  for (const Shape& rows : {Shape{2, 12}, Shape{1, 23}, Shape{23, 1}}) {
    const Tensors x = {exact_numbers({rows[0], rows[1], 3}, 1), exact_numbers({3, kClasses}, 2),
                       exact_numbers({kClasses}, 3)};
    const Tensors given = all_as(x, kF32);
    for (const auto& [name, has_blocks, formula] : kLanguageHeads) {
      SCOPED_TRACE(concat(name, " for ", rows));
      const ir::Graph graph = passes::split_into_row_blocks(
          passes::simplify(ir::graph_of(with_gradients(formula), ir::types_of(given)),
                           cpu::supports),
          cpu::supports, {.elements = 5 * kClasses, .min_rows = 5, .min_columns = kClasses});
      EXPECT_EQ(graph.any_node([](const ir::Node& node) { return node.is(ops::kScan); }),
                has_blocks);
      expect_near_float64(ir::replay(graph, given), with_gradients(formula)(x), 1);
    }
  }
}

TEST(RowBlocks, KeepTheLogitsOutOfMemory) {
  constexpr int64_t kTokens = 8191, kVocabulary = 50257;
  const Program step(
      with_gradients(loss_and_accuracy),
      {{kBF16, {3, kTokens, 16}}, {kBF16, {16, kVocabulary}}, {kBF16, {kVocabulary}}});
  EXPECT_LT(arena_bytes(step), 3 * kTokens * kVocabulary * 2 / 10);
}

}  // namespace
}  // namespace demitasse::engine_tests
