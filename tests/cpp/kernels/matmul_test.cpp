#include "backends/cpu/kernels/gemm/matmul.h"

#include <gtest/gtest.h>

#include <cmath>

#include "arrays.h"
#include "backends/cpu/kernels/onednn.h"
#include "base/message.h"

namespace demitasse::kernels::test {
namespace {

struct Case {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool transposed_a = false;
  bool transposed_b = false;
  int64_t batch = 1;
};

/// Matrices with gaps between their rows and between one another, after an offset.
MatrixBatch spaced(DType stored, int64_t rows, int64_t columns, bool transposed) {
  const int64_t stride = (transposed ? rows : columns) + 3;
  return {{stored, transposed ? 1 : stride, transposed ? stride : 1},
          {stride * (transposed ? columns : rows) + 1},
          5};
}

Values reference(const Matmul& matmul, const Values& a, const Values& b) {
  Values result;
  for (int64_t matrix = 0; matrix < matmul.batch[0]; ++matrix) {
    const double* left = a.data() + matmul.a.offset + matrix * matmul.a.batch_strides[0];
    const double* right = b.data() + matmul.b.offset + matrix * matmul.b.batch_strides[0];
    for (int64_t i = 0; i < matmul.rows; ++i) {
      for (int64_t j = 0; j < matmul.columns; ++j) {
        double sum = 0;
        for (int64_t k = 0; k < matmul.depth; ++k) {
          sum += left[i * matmul.a.layout.row + k * matmul.a.layout.column] *
                 right[k * matmul.b.layout.row + j * matmul.b.layout.column];
        }
        result.push_back(sum);
      }
    }
  }
  return result;
}

void multiply(const Target& target, const Matmul& matmul, const Array& a, const Array& b,
              const Array& result, bool accumulate = false) {
  const Array packed(DType::kUInt8, packed_bytes(target.isa, matmul));
  if (matmul.b_is_packed) run(*make_panel_packing(target, matmul), {b.at(0)}, packed.at(0));
  EXPECT_TRUE(packed.slack_is_intact());
  run(*make_matmul(target, matmul), {a.at(0), (matmul.b_is_packed ? packed : b).at(0)},
      result.at(0), accumulate);
}

constexpr DType kOperandTypes[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                   DType::kFloat64, DType::kInt8};

/// Floats below one, or bytes of any size.
Values random_operand(DType dtype, int64_t count, uint32_t seed) {
  Values values = random_values(count, seed);
  for (double& value : values) value = is_float(dtype) ? value : std::floor(value * 128);
  return values;
}

void expect_product(const Array& actual, const Values& expected) {
  is_float(actual.dtype()) ? expect_close(actual, expected) : expect_close(actual, expected, 0);
}

void check(const Case& test, DType dtype) {
  SCOPED_TRACE(concat(test.rows, "x", test.columns, "x", test.depth,
                      test.transposed_a ? " a^T" : "", test.transposed_b ? " b^T" : ""));
  const DType wide = is_float(dtype) ? compute_type(dtype) : DType::kInt32;
  Matmul matmul = {dtype,
                   dtype,
                   {test.batch},
                   test.rows,
                   test.columns,
                   test.depth,
                   spaced(dtype, test.rows, test.depth, test.transposed_a),
                   spaced(dtype, test.depth, test.columns, test.transposed_b)};
  const Array a(dtype, random_operand(dtype, 5 + test.batch * matmul.a.batch_strides[0], 1));
  const Values weights = random_operand(dtype, 5 + test.batch * matmul.b.batch_strides[0], 2);
  const Array b(dtype, weights);
  const Array master(is_float(dtype) ? wide : dtype, weights);
  const Values expected = reference(matmul, a.values(), b.values());
  Values twice = expected;
  for (double& value : twice) value *= 2;

  for (const Target& target : all_targets()) {
    for (const bool packed : {false, true}) {
      SCOPED_TRACE(describe(target, dtype) + (packed ? ", packed" : ""));
      matmul.b_is_packed = packed;
      matmul.result = is_float(dtype) ? dtype : wide;
      matmul.b.layout.stored = master.dtype();
      const Array result(matmul.result, std::ssize(expected));
      multiply(target, matmul, a, master, result);
      expect_product(result, expected);

      matmul.result = wide;
      matmul.b.layout.stored = dtype;
      const Array sums(wide, expected);
      multiply(target, matmul, a, b, sums, true);
      expect_product(sums, twice);
    }
  }
}

TEST(MatmulKernel, EveryTileShape) {
  for (int64_t rows = 1; rows <= 9; ++rows) {
    for (const int64_t columns : {1, 8, 16, 21, 24, 32, 48, 61, 64}) {
      for (const DType dtype : kOperandTypes) check({rows, columns, rows + columns % 5}, dtype);
    }
  }
}

TEST(MatmulKernel, EveryLayoutAcrossBlocks) {
  const Case cases[] = {{1, 1, 1},    {13, 40, 33}, {131, 19, 16}, {7, 70, 801},
                        {70, 5, 300}, {69, 83, 65}, {2, 1100, 9},  {21, 21, 64, false, false, 7}};
  for (Case test : cases) {
    for (int layout = 0; layout < 4; ++layout) {
      test.transposed_a = layout % 2 == 1;
      test.transposed_b = layout / 2 == 1;
      for (const DType dtype : kOperandTypes) check(test, dtype);
    }
  }
}

/// Weights are stored as float32, and a weight gradient adds to its result.
void check_onednn(const Case& test, DType dtype, const Target& target) {
  const auto dense = [](DType stored, int64_t rows, int64_t columns, bool transposed) {
    return MatrixBatch{{stored, transposed ? 1 : columns, transposed ? rows : 1}, {0}, 5};
  };
  const bool sums = test.transposed_a;
  Matmul matmul = {
      dtype,
      sums ? DType::kFloat32 : dtype,
      {1},
      test.rows,
      test.columns,
      test.depth,
      dense(dtype, test.rows, test.depth, test.transposed_a),
      dense(sums ? dtype : DType::kFloat32, test.depth, test.columns, test.transposed_b)};
  const Array a(dtype, random_values(5 + test.rows * test.depth, 1));
  const Array b(matmul.b.layout.stored, random_values(5 + test.depth * test.columns, 2));
  Values expected = reference(matmul, a.values(), rounded(b.values(), dtype));
  matmul.batch = {};
  const auto method = onednn_method(target, matmul, !sums, OnednnUse::kAlways);
  // It has only reference code for bfloat16 below AVX-512.
  if (dtype == DType::kBFloat16 && !method) return;
  ASSERT_TRUE(method);

  const Array packed(DType::kUInt8, method->packed_bytes);
  if (method->pack) run(*method->pack(target), {b.at(0)}, packed.at(0));
  const Array result(matmul.result, Values(expected.size(), 1));
  run(*method->build(target, matmul), {a.at(0), (method->pack ? packed : b).at(0)}, result.at(0),
      sums);
  for (double& value : expected) value += sums ? 1 : 0;
  expect_close(result, expected);
}

TEST(MatmulKernel, OnednnInPieces) {
  if (!has_onednn()) GTEST_SKIP() << "oneDNN is not there";
  const Case cases[] = {
      {131, 70, 33}, {97, 19, 300, false, true}, {35, 41, 803, true}, {2, 3, 5, true}};
  for (const Case& test : cases) {
    for (const int threads : {1, 3}) {
      for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) {
        SCOPED_TRACE(concat(test.rows, " rows, ", describe({active_isa(), threads}, dtype)));
        check_onednn(test, dtype, {active_isa(), threads});
      }
    }
  }
}

TEST(MatmulKernel, AmxMultipliesBytesExactlyAndBFloat16) {
  const Target target = {active_isa(), 1};
  constexpr int64_t kRows = 35, kColumns = 41, kDepth = 2307;
  for (const DType dtype : {DType::kInt8, DType::kBFloat16}) {
    for (const bool turned : {false, true}) {
      Matmul matmul = {dtype,
                       is_float(dtype) ? DType::kFloat32 : DType::kInt32,
                       {1},
                       kRows,
                       kColumns,
                       kDepth,
                       {{dtype, kDepth, 1}, {0}},
                       {{dtype, turned ? 1 : kColumns, turned ? kDepth : 1}, {0}}};
      // Mostly -128, whose sums saturate 16 bits and outgrow float32's 24.
      const auto operand = [&](int64_t count, uint32_t seed) {
        Values values = random_operand(dtype, count, seed);
        for (double& value : values) value = value < 100 && !is_float(dtype) ? -128 : value;
        return Array(dtype, values);
      };
      const Array a = operand(kRows * kDepth, 1), b = operand(kDepth * kColumns, 2);
      matmul.batch = {};
      const auto method = onednn_method(target, matmul, true, OnednnUse::kWhereFaster);
      if (!method && dtype == DType::kInt8 && !turned) GTEST_SKIP() << "AMX is not there";
      ASSERT_TRUE(method);
      const KernelPointer kernel = method->build(target, matmul);
      EXPECT_NE(kernel->implementation().find("amx"), std::string::npos);
      const Array packed(DType::kUInt8, method->packed_bytes);
      const Array result(matmul.result, kRows * kColumns);
      run(*method->pack(target), {b.at(0)}, packed.at(0));
      run(*kernel, {a.at(0), packed.at(0)}, result.at(0));
      matmul.batch = {1};
      expect_product(result, reference(matmul, a.values(), b.values()));
    }
  }
}

TEST(MatmulKernel, SixteenBitResultsWaitInFloat32) {
  check({530, 3, 780}, DType::kBFloat16);
  check({3, 530, 780}, DType::kBFloat16);
}

TEST(MatmulKernel, RoundsToEvenAndOverflowsHonestly) {
  for (const Target& target : all_targets()) {
    const auto row_of = [&](DType dtype, const Values& left, double right) {
      const Matmul matmul = {dtype, dtype, {}, 1, 64, 2, {{dtype, 2, 1}}, {{dtype, 64, 1}}};
      const Array result(dtype, 64);
      multiply(target, matmul, Array(dtype, left), Array(dtype, Values(128, right)), result);
      return result.values();
    };
    EXPECT_EQ(row_of(DType::kBFloat16, {256, 1}, 1), Values(64, 256));
    EXPECT_EQ(row_of(DType::kBFloat16, {256, 3}, 1), Values(64, 260));
    EXPECT_EQ(row_of(DType::kFloat16, {200, 200}, 200), Values(64, INFINITY));
    EXPECT_EQ(row_of(DType::kFloat16, {1000, -999}, 1000), Values(64, 1000));
    EXPECT_TRUE(std::isnan(row_of(DType::kBFloat16, {INFINITY, -INFINITY}, 1).back()));
  }
}

TEST(MatmulKernel, SplitsForManyThreadsAndRepeats) {
  const DType dtype = DType::kFloat32;
  const Matmul matmul = {dtype, dtype, {}, 32, 96, 20000, {{dtype, 1, 32}}, {{dtype, 96, 1}}};
  EXPECT_GE(make_matmul({active_isa(), 64}, matmul)->task_count(), 64);
  const Array a(dtype, random_values(32 * 20000, 1));
  const Array b(dtype, random_values(96 * 20000, 2));
  const Array first(dtype, 32 * 96);
  const Array second(dtype, 32 * 96);
  multiply({active_isa(), 4}, matmul, a, b, first);
  multiply({active_isa(), 4}, matmul, a, b, second);
  EXPECT_EQ(first.values(), second.values());
}

}  // namespace
}  // namespace demitasse::kernels::test
