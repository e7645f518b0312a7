// Bad input gets a typed error that names the op, the layer and the values.
#include <cmath>

#include "ops/expect.h"

namespace demitasse::op_tests {
namespace {

/// The message of the `Expected` error that `action` throws.
template <typename Expected>
std::string message_of(Tensor (*action)()) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "nothing was thrown";
}

template <typename Expected = ValueError>
void expect_error(Tensor (*action)(), std::string_view op, std::string_view values) {
  const LayerScope layer("probe");
  const std::string message = message_of<Expected>(action);
  EXPECT_TRUE(message.starts_with(std::string(op) + " in layer 'probe': "))
      << op << ": " << message;
  EXPECT_NE(message.find(values), std::string::npos) << values << " is not in: " << message;
}

TEST(OpErrors, AMessageReadsAsASentence) {
  const LayerScope layer("block2a_expand");
  EXPECT_EQ(message_of<ValueError>(
                [] { return conv(zeros({2, 5, 5, 24}, kBF16), zeros({1, 1, 16, 96}, kBF16)); }),
            "conv in layer 'block2a_expand': the input has 24 channels but the kernel expects 16 "
            "(input bfloat16[2,5,5,24], kernel bfloat16[1,1,16,96], channels_last).");
}

TEST(OpErrors, Types) {
  expect_error<TypeError>([] { return -vec({1}, DType::kBool); }, "negative", "bool[1]");
  expect_error<TypeError>([] { return vec({1}) & 1; }, "bitwise_and", "float32[1]");
  expect_error<TypeError>([] { return take(vec({1}), vec({0})); }, "take", "float32[1]");
  expect_error<TypeError>([] { return random::normal(random::key(0), {2}, 0, 1, kI32); },
                          "random.normal", "int32");
  expect_error([] { return power(vec({2}, kI32), -1); }, "power", "-1");
}

TEST(OpErrors, Shapes) {
  expect_error([] { return zeros({2, 3}) + zeros({4}); }, "add", "[2,3] and [4]");
  expect_error([] { return reshape(zeros({2, 3}), {4, -1}); }, "reshape", "[4,-1]");
  expect_error([] { return reshape(zeros({2, 3}), {-1, -1}); }, "reshape", "[-1,-1]");
  expect_error([] { return transpose(zeros({2, 3}), {0, 0}); }, "transpose", "[0,0]");
  expect_error([] { return squeeze(zeros({2, 3}), {1}); }, "squeeze", "float32[2,3]");
  expect_error([] { return broadcast_to(zeros({2}), {3}); }, "broadcast", "[3]");
  expect_error([] { return concatenate({zeros({2, 3}), zeros({2})}, 1); }, "concatenate", "[2]");
  expect_error([] { return stack({zeros({2}), zeros({3})}); }, "stack", "float32[3]");
  expect_error([] { return split(zeros({5}), 2)[0]; }, "split", "2 equal parts");
  expect_error([] { return pad(zeros({2}), {-1}, {0}); }, "pad", "[-1]");
  expect_error([] { return sum(zeros({2}), 1); }, "sum", "axis 1");
  expect_error([] { return max(zeros({2, 0}), 1); }, "max", "float32[2,0]");
  expect_error([] { return argmax(zeros({0})); }, "argmax", "float32[0]");
  expect_error([] { return top_k(zeros({2}), 3).values; }, "top_k", "k is 3");
  expect_error([] { return searchsorted(zeros({2, 3}), 1); }, "searchsorted", "float32[2,3]");
  expect_error([] { return fft({zeros({2}), zeros({3})}).real; }, "fft", "float32[3]");
  expect_error([] { return resize(zeros({0}), {2}); }, "resize", "float32[0]");
  expect_error([] { return dynamic_slice(zeros({2}), {0}, {3}); }, "dynamic_slice", "[3]");
  expect_error([] { return scatter(zeros({2}), {0}, zeros({3})); }, "scatter", "float32[3]");
  expect_error([] { return batch_norm(zeros({2}), zeros({3}), 1); }, "batch_norm", "mean");
  expect_error([] { return binary_crossentropy(zeros({2}), zeros({2, 1})); }, "binary_crossentropy",
               "float32[2,1]");
  expect_error<MemoryError>([] { return zeros({1 << 30, 1 << 30}); }, "full", "1073741824");
}

TEST(OpErrors, Products) {
  expect_error([] { return matmul(zeros({2, 3}), zeros({4, 5})); }, "matmul", "3 columns");
  expect_error([] { return tensordot(zeros({2}), zeros({3}), {0}, {0}); }, "tensordot", "[3]");
  expect_error([] { return einsum("ij,jk", {zeros({2, 3})}); }, "einsum", "2 operands");
  expect_error([] { return einsum("i,i", {zeros({2}), zeros({3})}); }, "einsum", "extent 2");
  expect_error([] { return einsum("ij", {zeros({2})}); }, "einsum", "float32[2]");
  expect_error([] { return einsum("i->j", {zeros({2})}); }, "einsum", "'i->j'");
  expect_error([] { return einsum("i.", {zeros({2})}); }, "einsum", "stray '.'");
  expect_error([] { return conv(zeros({1, 2, 1}), zeros({3, 1, 1})); }, "conv", "spans 3");
  expect_error([] { return conv(zeros({1, 4, 1}), zeros({3, 1, 1}), {{0}}); }, "conv",
               "strides [0]");
  expect_error([] { return conv(zeros({1, 4, 2}), zeros({3, 1, 3}), {.groups = 2}); }, "conv",
               "2 groups");
  expect_error([] { return max_pool(zeros({4, 4}), {2}); }, "max_pool", "float32[4,4]");
  expect_error([] { return average_pool(zeros({1, 4, 1}), {2}, {.padding = {{2}}}); },
               "average_pool", "no data");
  expect_error(
      [] {
        return dot_product_attention(zeros({1, 1, 3, 2}), zeros({1, 1, 2, 2}), zeros({1, 1, 2, 2}));
      },
      "dot_product_attention", "heads");
}

TEST(OpErrors, Options) {
  expect_error([] { return slice(zeros({2}), {{.step = 0}}); }, "slice", "step");
  expect_error([] { return arange(0, 1, 0); }, "arange", "steps of 0");
  expect_error([] { return random::dropout(random::key(0), zeros({2}), 1.5); }, "dropout", "1.5");
  expect_error([] { return random::randint(random::key(0), {2}, 3, 3); }, "random.randint", "3");
  expect_error([] { return random::bits(zeros({3}, kI32), {2}); }, "random.bits", "int32[3]");
  expect_error([] { return layer_norm(zeros({2}), -1, {}, {}, -1); }, "layer_norm", "epsilon");
}

TEST(OpErrors, IndicesOutOfRange) {
  expect_error<IndexError>([] { return take(zeros({3}), vec({0, 3}, kI32)); }, "take", "index 3");
  expect_error<IndexError>([] { return take(zeros({3}), -4); }, "take", "index -4");
  expect_error<IndexError>([] { return take(zeros({3}), cast(-1, DType::kUInt64)); }, "take",
                           "extent 3");
  // Flattened, this pair would lie inside the tensor.
  expect_error<IndexError>([] { return gather(zeros({3, 2}), {0, 2}); }, "gather", "extent 2");
  expect_error<IndexError>([] { return scatter(zeros({3}), {7}, 1); }, "scatter", "index 7");
}

Tensor compiled_loss(double label) {
  return jit([](const Tensors& x) {
    return Tensors{sparse_categorical_crossentropy(x[0], x[1], true)};
  })({vec({0, label}), zeros({2, 10})})[0];
}

TEST(OpErrors, LabelsInsideACompiledProgram) {
  constexpr std::string_view kOp = "sparse_categorical_crossentropy";
  expect_error<IndexError>([] { return compiled_loss(10); }, kOp,
                           "label 10 is out of range for 10");
  expect_error<IndexError>([] { return compiled_loss(-1); }, kOp, "label -1");
  expect_error([] { return compiled_loss(2.5); }, kOp, "2.5 is not a whole number");
  expect_error([] { return compiled_loss(std::nan("")); }, kOp, "nan");
  expect_close(compiled_loss(9), {std::log(10), std::log(10)}, 1e-6);
}

}  // namespace
}  // namespace demitasse::op_tests
