// Machine code against the interpreter, which the op harness holds against float64.
#include "backends/cpu/codegen/compiled_loop.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "backends/cpu/kernels/loops/loop_interpreter.h"
#include "base/message.h"
#include "kernels/arrays.h"
#include "platform/float_mode.h"
#include "tested_isas.h"

namespace demitasse::kernels::test {
namespace {

using enum DType;

const std::vector<std::vector<std::string_view>> kFloatNames = {
    {"negative", "abs",        "sqrt", "rsqrt",     "exp",     "expm1", "log",
     "log1p",    "tanh",       "erf",  "erfinv",    "sigmoid", "silu",  "silu_slope",
     "gelu",     "gelu_slope", "elu",  "elu_slope", "sign",    "round", "flush"},
    {"add", "subtract", "multiply", "divide", "maximum", "minimum"},
    {"multiply_add"}};
const std::vector<std::vector<std::string_view>> kIntNames = {
    {"negative"},
    {"add", "subtract", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or",
     "bitwise_xor", "shift_left", "shift_right"},
    {"random_bits"}};

class RandomLoop {
 public:
  /// A crowded one has more pointers and more live values than there are registers.
  RandomLoop(uint32_t seed, bool is_crowded) : random_(seed), is_crowded_(is_crowded) {
    const int64_t columns =
        pick<int64_t>({4, 5, 6, 7, 8, 16, 17, 24, 40, 63, 96, 131, 300, 1100, 5003});
    spec.shape = {1 + below(3), 1 + below(columns > 200 ? 6 : 23), columns};
    const bool with_specials = below(2) == 0;
    for (const DType dtype : {kFloat32, kBFloat16, kFloat16, kInt32, kUInt8, kBool}) {
      add_load(dtype, with_specials);
    }
    spec.loads.push_back({LoopOperand::kPositions, kInt32, {below(999), below(99), below(4)}, 5});
    add({.dtype = kInt32, .operands = {6, -1, -1}});
    for (int count = is_crowded ? 20 : 0; count > 0; --count) {
      add_load(pick<DType>({kFloat32, kFloat32, kBFloat16, kFloat16, kInt32}), with_specials);
    }
    if (below(2) == 0) add_bound();
    for (int count = is_crowded ? 70 : below(12); count > 0; --count) add_call();
    for (int count = 1 + below(is_crowded ? 48 : 3); count > 0; --count) add_sink();
  }

  std::vector<Array> run(const Kernel& kernel) const {
    std::vector<Array> results;
    std::vector<const void*> from;
    std::vector<void*> to;
    from.reserve(inputs_.size());
    to.reserve(spec.sinks.size());
    for (const Array& input : inputs_) from.push_back(input.at(0));
    for (size_t i = 0; i < spec.sinks.size(); ++i) {
      to.push_back(results.emplace_back(spec.sinks[i].target.dtype, counts_[i]).at(0));
    }
    const Array scratch(kFloat32, static_cast<int64_t>(kernel.scratch_bytes() / 4));
    kernel.run({from.data(), to.data(), scratch.at(0)});
    EXPECT_TRUE(scratch.slack_is_intact());
    return results;
  }

  LoopSpec spec;

 private:
  int below(size_t count) { return static_cast<int>(random_() % count); }

  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

  int add(const Term& term) {
    spec.terms.push_back(term);
    return static_cast<int>(spec.terms.size() - 1);
  }

  /// One of the later terms of that kind, so that formulas grow deep. In a crowded loop, any.
  int term_in(Lane lane) {
    const int odds = is_crowded_ ? 100 : 3;
    for (size_t index = spec.terms.size() - 1;;
         index = (index == 0 ? spec.terms.size() : index) - 1) {
      if (lane_of(spec.terms[index].dtype) == lane && below(odds) == 0)
        return static_cast<int>(index);
    }
  }

  /// Dense over the axes whose bits are set, with `gap` unused elements after each row.
  std::pair<Strides, int64_t> layout(int axes, int64_t gap) const {
    Strides strides(3, 0);
    int64_t count = 1;
    for (int axis = 2; axis >= 0; --axis) {
      if ((axes >> axis & 1) == 0) continue;
      strides[axis] = count;
      count = count * spec.shape[axis] + (axis == 2 ? gap : 0);
    }
    return {strides, count};
  }

  void add_load(DType dtype, bool with_specials) {
    const auto [strides, count] = layout(below(2) == 0 ? 7 : below(8), below(4) == 0 ? 3 : 0);
    Values values = random_values(count, random_());
    for (double& value : values) {
      value = dtype == kBool    ? value > 0
              : dtype == kUInt8 ? 128 + 127 * value
                                : 40 * value * value * value;
      if (with_specials && is_float(dtype) && below(50) == 0) {
        value = pick<double>({0.0, -0.0, NAN, INFINITY, -INFINITY, 1e-41, 1e30, -100});
      }
    }
    const int slot = static_cast<int>(inputs_.size());
    inputs_.emplace_back(dtype, values);
    spec.loads.push_back({slot, dtype, strides});
    add({.dtype = dtype, .operands = {static_cast<int>(spec.loads.size() - 1), -1, -1}});
  }

  /// The maximum or minimum of a term and a constant that the compiler knows.
  void add_bound() {
    const int bounded = term_in(Lane::kFloat);
    const auto value = pick<float>({0.0F, -0.0F, 6, 0.1F, -INFINITY, NAN, 1e-41F});
    const int slot = static_cast<int>(inputs_.size());
    inputs_.emplace_back(kFloat32, Values{value});
    spec.loads.push_back(
        {.slot = slot, .strides = {0, 0, 0}, .known = std::bit_cast<uint32_t>(value)});
    const int bound = add({.operands = {static_cast<int>(spec.loads.size() - 1), -1, -1}});
    add({Term::Kind::kCall,
         pick<std::string_view>({"maximum", "minimum"}),
         kFloat32,
         {bounded, bound, -1}});
  }

  void add_call() {
    const Lane lane = below(3) == 0 ? Lane::kInt : Lane::kFloat;
    const DType dtype = lane == Lane::kInt ? kInt32 : kFloat32;
    std::array<int, 3> operands = {term_in(lane), term_in(lane), term_in(lane)};
    const int kind = below(6);
    if (kind == 3) {
      const DType to = lane == Lane::kInt ? pick<DType>({kFloat32, kBool})
                                          : pick<DType>({kBFloat16, kFloat16, kBool, kInt8});
      add({Term::Kind::kConvert, "", to, {operands[0], -1, -1}});
    } else if (kind > 3) {
      const auto name = pick<std::string_view>({"equal", "not_equal", "less", "less_equal"});
      const int test = add({Term::Kind::kCall, name, kBool, {operands[0], operands[1], -1}});
      add({Term::Kind::kCall, "select", dtype, {kind == 4 ? test : 5, operands[1], operands[2]}});
    } else {
      std::fill(operands.begin() + kind + 1, operands.end(), -1);
      add({Term::Kind::kCall, pick((lane == Lane::kInt ? kIntNames : kFloatNames)[kind]), dtype,
           operands});
    }
  }

  void add_sink() {
    const int kind = below(4);
    LoopSink sink{{static_cast<int>(spec.sinks.size())},
                  term_in(kind == 0 ? Lane::kInt : Lane::kFloat)};
    if (kind == 3) {
      sink.fold = pick<Fold>(
          {Fold::kSum, Fold::kDot, Fold::kPreciseSum, Fold::kPreciseDot, Fold::kMax, Fold::kMin});
      if (sink.fold == Fold::kDot || sink.fold == Fold::kPreciseDot)
        sink.second = term_in(Lane::kFloat);
      sink.target.dtype = kFloat64;
    } else {
      sink.target.dtype = kind == 0 ? pick<DType>({kInt32, kBool, kUInt8, kInt8})
                                    : pick<DType>({kFloat32, kBFloat16, kFloat16});
    }
    const auto [strides, count] = layout(sink.fold ? pick<int>({0, 1, 2, 3, 4, 5}) : 7, 0);
    sink.target.strides = strides;
    counts_.push_back(count);
    spec.sinks.push_back(sink);
  }

  std::mt19937 random_;
  bool is_crowded_;
  std::vector<Array> inputs_;
  std::vector<int64_t> counts_;
};

void expect_same_bits(const Values& actual, const Values& expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    ASSERT_TRUE(actual[i] == expected[i] && std::signbit(actual[i]) == std::signbit(expected[i]))
        << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
}

/// The same loop with each sum's terms made positive, which gives the scale of its rounding error.
LoopSpec with_magnitudes(LoopSpec spec) {
  for (LoopSink& sink : spec.sinks) {
    for (int* term : {&sink.term, &sink.second}) {
      if (!sink.fold || *term < 0) continue;
      spec.terms.push_back({Term::Kind::kCall, "abs", kFloat32, {*term, -1, -1}});
      *term = static_cast<int>(spec.terms.size() - 1);
    }
  }
  return spec;
}

void expect_same_totals(const Values& actual, const Values& expected, const Values& scales,
                        Fold fold) {
  const double noise = fold >= Fold::kMax ? 0 : fold <= Fold::kDot ? 5e-5 : 1e-12;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(expected[i]) && std::isnan(actual[i])) continue;
    // Where float32 overflows depends on the order of the additions.
    if (actual[i] == expected[i] || (fold <= Fold::kDot && scales[i] > 1e38)) continue;
    ASSERT_NEAR(actual[i], expected[i], noise * scales[i] + (noise > 0 ? 1e-38 : 0))
        << "element " << i;
  }
}

void expect_agreement_on_random_loops(uint32_t count, bool are_crowded) {
  int tried = 0;
  int compiled = 0;
  for (uint32_t seed = 0; seed < count; ++seed) {
    const RandomLoop loop(seed, are_crowded);
    for (const Isa isa : tested_isas()) {
      if (isa == Isa::kBaseline || is_emulated(isa)) continue;
      const Target target{isa, seed % 2 == 0 ? 1 : 3};
      const KernelPointer kernel = jit::compile_loop(loop.spec, target);
      ++tried;
      if (!kernel) continue;
      ++compiled;
      SCOPED_TRACE(concat("seed ", seed, ", ", kernel->implementation()));
      const std::vector<Array> actual = loop.run(*kernel);
      const std::vector<Array> expected = loop.run(*interpret_loop(loop.spec, target));
      const std::vector<Array> scales =
          loop.run(*interpret_loop(with_magnitudes(loop.spec), target));
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(actual[i].slack_is_intact());
        if (const std::optional<Fold> fold = loop.spec.sinks[i].fold) {
          expect_same_totals(actual[i].values(), expected[i].values(), scales[i].values(), *fold);
        } else {
          expect_same_bits(actual[i].values(), expected[i].values());
        }
      }
    }
  }
  if (tried == 0) GTEST_SKIP() << "Loops are not compiled on this CPU.";
  EXPECT_GT(compiled, tried * 3 / 4);
}

TEST(CompiledLoop, AgreesWithTheInterpreterOnRandomLoops) {
  expect_agreement_on_random_loops(400, false);
}

TEST(CompiledLoop, AgreesWithTheInterpreterWhenRegistersRunOut) {
  expect_agreement_on_random_loops(24, true);
}

/// Each instruction on all pairs of the values, which are bits. A third operand is the first again.
void expect_agreement_on_pairs(DType dtype, const std::vector<uint32_t>& values,
                               const std::vector<std::vector<std::string_view>>& names) {
  const int64_t count = std::ssize(values);
  const Array input(dtype, count);
  std::ranges::copy(values, reinterpret_cast<uint32_t*>(input.at(0)));
  const auto result_of = [&](const Kernel& kernel) {
    const Array result(dtype, count * count);
    run(kernel, {input.at(0)}, result.at(0));
    return result.values();
  };
  for (int last = 0; last < 3; ++last) {
    for (const std::string_view name : names[last]) {
      const std::array operands = {0, last > 0 ? 1 : -1, last > 1 ? 0 : -1};
      const LoopSpec spec = {.shape = {count, count},
                             .loads = {{0, dtype, {0, 1}}, {0, dtype, {1, 0}}},
                             .terms = {{.dtype = dtype, .operands = {0, -1, -1}},
                                       {.dtype = dtype, .operands = {1, -1, -1}},
                                       {Term::Kind::kCall, name, dtype, operands}},
                             .sinks = {{{0, dtype, {count, 1}}, 2}}};
      for (const Isa isa : tested_isas()) {
        if (isa == Isa::kBaseline || is_emulated(isa)) continue;
        SCOPED_TRACE(concat(name, " on ", name_of(isa)));
        const KernelPointer kernel = jit::compile_loop(spec, {isa, 1});
        ASSERT_NE(kernel, nullptr);
        expect_same_bits(result_of(*kernel), result_of(*interpret_loop(spec, {isa, 1})));
      }
    }
  }
}

TEST(CompiledLoop, AgreesWithTheInterpreterOnSpecialValues) {
  std::vector<uint32_t> floats = {0x7f800001, 0xffffffff};
  for (const float size :
       {0.0F, 1e-41F, 0x1p-126F, 0.5F, 1.0F, 2.5F, 88.5F, 104.0F, 0x1p23F, 3e38F, INFINITY, NAN}) {
    floats.insert(floats.end(), {std::bit_cast<uint32_t>(size), std::bit_cast<uint32_t>(-size)});
  }
  for (const bool flushes : {false, true}) {
    const FloatMode mode(flushes);
    expect_agreement_on_pairs(kFloat32, floats, kFloatNames);
  }
  // Arm's shifts read only the lowest byte of a count, and as a signed number.
  expect_agreement_on_pairs(
      kInt32, {0, 1, 31, 32, 33, 127, 128, 255, 256, 257, 0x7fffffff, 0x80000000, 0xffffffff},
      kIntNames);
}

TEST(CompiledLoop, RoundsEveryTieAndItsNeighboursToBFloat16) {
  std::vector<uint32_t> floats;
  for (uint32_t upper = 0; upper <= 0xffff; ++upper) {
    for (const uint32_t lower : {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff}) {
      floats.push_back(upper << 16 | lower);
    }
  }
  const LoopSpec spec = {.shape = {std::ssize(floats)},
                         .loads = {{0, kFloat32, {1}}},
                         .terms = {{.operands = {0, -1, -1}}},
                         .sinks = {{{0, kBFloat16, {1}}, 0}}};
  for (const Isa isa : tested_isas()) {
    const KernelPointer kernel = jit::compile_loop(spec, {isa, 1});
    if (!kernel) continue;
    std::vector<uint16_t> rounded(floats.size());
    const void* from = floats.data();
    void* to = rounded.data();
    const Array scratch(kFloat32, static_cast<int64_t>(kernel->scratch_bytes() / 4));
    kernel->run({&from, &to, scratch.at(0)});
    for (size_t i = 0; i < floats.size(); ++i) {
      const uint32_t upper = floats[i] >> 16;
      const uint32_t lower = floats[i] & 0xffff;
      const uint32_t magnitude = floats[i] & 0x7fffffff;
      if (magnitude > 0x7f800000) {
        ASSERT_GT(rounded[i] & 0x7fff, 0x7f80) << floats[i];
      } else if (magnitude >= 0x00800000 || !isa.has(Isa::kAvx512Bf16)) {
        const bool goes_up = lower > 0x8000 || (lower == 0x8000 && upper % 2 == 1);
        ASSERT_EQ(rounded[i], upper + (goes_up ? 1 : 0)) << floats[i];
      }
    }
  }
}

}  // namespace
}  // namespace demitasse::kernels::test
