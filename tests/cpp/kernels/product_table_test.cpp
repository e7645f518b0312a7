#include "backends/cpu/kernels/gemm/product_table.h"

#include <gtest/gtest.h>

#include "arrays.h"
#include "backends/cpu/kernels/gemm/gemm.h"
#include "base/message.h"

namespace demitasse::kernels::test {
namespace {

constexpr int64_t kRows = 9;
constexpr int64_t kColumns = 70;
/// Odd, and more than one block.
constexpr int64_t kDepth = 801;

void check(Isa isa, const ProductTypes& types) {
  SCOPED_TRACE(concat(name_of(isa), ": ", types.a, " by ", types.b, " to ", types.result));
  const auto operand = [](DType dtype, Values values) {
    for (double& value : values) value *= is_float(dtype) ? 1 : 100;
    return Array(dtype, values);
  };
  const Array a = operand(types.a, random_values(kRows * kDepth, 1));
  const Array b = operand(types.b, random_values(kDepth * kColumns, 2));
  const Values left = a.values();
  const Values right = b.values();
  Values expected(kRows * kColumns);
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    for (int64_t k = 0; k < kDepth; ++k) {
      expected[i] += left[i / kColumns * kDepth + k] * right[k * kColumns + i % kColumns];
    }
  }
  const Gemm gemm(isa, {types, kRows, kColumns, kDepth, MatrixLayout{types.a, kDepth, 1},
                        MatrixLayout{types.b, kColumns, 1}, kColumns});
  const Array result(types.result, kRows * kColumns);
  const Buffer scratch(gemm.scratch_bytes());
  gemm.run(a.at(0), b.at(0), result.at(0), {{0, kRows}, {0, gemm.panels().count()}, {0, kDepth}},
           false, scratch.data());
  expect_close(result, expected);
}

TEST(ProductTable, EveryCombinationOfTypesThatARowStatesIsRight) {
  for (const ProductKernel& row : product_kernels()) {
    EXPECT_EQ(row.a.depth, row.b.depth);
    EXPECT_EQ(row.tile.rows % row.a.rows_together, 0);
    for (const DType a : row.a_types) {
      for (const DType b : row.b_types) {
        for (const DType result : row.result_types) check(row.needs, {a, b, result});
      }
    }
  }
}

TEST(ProductTable, KeepsToTheFeaturesAndUsesThemAll) {
  for (const Isa isa : supported_isas()) {
    for (const DType dtype : kFloatTypes) {
      EXPECT_EQ(name_of(choose_product_kernel(isa, {dtype, dtype, dtype}).needs), name_of(isa));
    }
  }
  // This feature is of no use without AVX-512.
  EXPECT_EQ(choose_product_kernel({Isa::kAvx512Bf16Bit}, {}).name, "baseline");
}

TEST(ProductTable, NamesTypesThatNoRowTakes) {
  try {
    choose_product_kernel(Isa::kBaseline, {DType::kFloat32, DType::kInt8, DType::kFloat32});
    FAIL();
  } catch (const TypeError& error) {
    EXPECT_STREQ(error.what(),
                 "No kernel for baseline multiplies float32 by int8 to give float32.");
  }
}

}  // namespace
}  // namespace demitasse::kernels::test
