// One value has one set of bits, and the verifier notices a loop in which it has not.
#include <cmath>

#include "backends/cpu/lowering/bits_verifier.h"
#include "backends/cpu/lowering/formula.h"
#include "ir/trace.h"
#include "ops/expect.h"

namespace demitasse::op_tests {
namespace {

using cpu::Bits;
using kernels::Term;
using X = const Tensors&;

TEST(OneSetOfBits, AMaximumAndADifferenceSeeTheSameMask) {
  for (const DType dtype : kFloatTypes) {
    const Tensors x = {vec({1, 2, 3, 4}, dtype), vec({0, 0, 0, 0}, DType::kBool)};
    expect_result([](X x) { return softmax(where(x[1], x[0], -1e9)); }, x, Numbers(4, 0.25));
  }
}

TEST(OneSetOfBits, AProductWithTwoReadersIsNotContracted) {
  const auto gap = [](X x) {
    const Tensor y = x[0] * 3.3e9;
    return y - max(y);
  };
  for (const DType dtype : {kBF16, kF32}) expect_result(gap, {vec({1.7, 1.7}, dtype)}, {0, 0});
}

TEST(OneSetOfBits, TheVarianceOfEqualNumbersIsNotNegative) {
  const auto deviation = [](X x) { return sqrt(mean(square(x[0]), 0) - square(mean(x[0], 0))); };
  const Tensor equal = broadcast_to(vec({0.1, 0.3, 0.7, 1.1, 1.3, 1.7}), {2, 6});
  expect_result(deviation, {equal}, Numbers(6, 0));
}

TEST(OneSetOfBits, ACastRoundsThoughAnotherWidensItAgain) {
  const Tensors x = {vec({1 + 0x1p-10, 70000, 0x1p-26, 0x1.8p-24})};
  expect_result([](X x) { return cast(cast(x[0], kBF16), kF32) * 2; }, x,
                {2, 2 * 70144, 0x1p-25, 0x1.8p-23});
  expect_result([](X x) { return cast(cast(x[0], kF16), kF32) * 2; }, x,
                {2 + 0x1p-9, INFINITY, 0, 0x1p-22});
  expect_result([](X x) { return cast(cast(x[0], kBF16), kF32) + 1; }, {vec({257}, kI32)}, {257});
}

/// z = y + y for y = x * x, in bfloat16, as a loop from buffer 0 to buffer 1.
class Verifier : public testing::Test {
 protected:
  int call(std::string_view name, int a, int b, int c = -1) {
    return cpu::add_term(loop_, {Term::Kind::kCall, name, kF32, {a, b, c}});
  }

  bool accepts(Bits of_y, int z) {
    loop_.sinks = {{.target = {.slot = 1, .dtype = kBF16}, .term = z}};
    try {
      cpu::BitsVerifier(graph_, {Bits::kGiven, of_y, Bits::kRounded}, {0, 2}).check(loop_);
    } catch (const Error&) {
      return false;
    }
    return true;
  }

  ir::Graph graph_ =
      ir::graph_of([](X x) { return Tensors{x[0] * x[0] + x[0] * x[0]}; }, {{kBF16, {}}});
  kernels::LoopSpec loop_;
  int x_ = cpu::add_load(loop_, {.slot = 0, .dtype = kBF16});
  int wide_ = call("multiply", x_, x_);
  int rounded_ = cpu::add_rounding(loop_, wide_, kBF16);
};

TEST_F(Verifier, AcceptsReadersThatAgree) {
  EXPECT_TRUE(accepts(Bits::kWide, call("add", wide_, wide_)));
  EXPECT_TRUE(accepts(Bits::kRounded, call("add", rounded_, rounded_)));
}

TEST_F(Verifier, RefusesReadersThatDiffer) {
  for (const Bits bits : {Bits::kWide, Bits::kRounded, Bits::kContracted}) {
    EXPECT_FALSE(accepts(bits, call("add", wide_, rounded_)));
    EXPECT_FALSE(accepts(bits, call("multiply_add", x_, x_, wide_)));
  }
}

}  // namespace
}  // namespace demitasse::op_tests
