#include "ops/expect.h"

#include <cmath>

namespace demitasse::op_tests {
namespace {

void expect_both_ways(const Function& function, const Tensors& arguments, const Numbers& want,
                      double roundings, std::source_location where) {
  for (const bool compiled : {false, true}) {
    SCOPED_TRACE(compiled ? "compiled" : "eager");
    const Tensor got = (compiled ? jit(function) : function)(arguments)[0];
    expect_close(got, want, roundings * roundoff(got.dtype()), 0, where);
  }
}

}  // namespace

const std::vector<DType> kFloatTypes = {kF64, kF32, kBF16, kF16};
const std::vector<DType> kHalfTypes = {kBF16, kF16};
const std::vector<DType> kIntegerTypes = {DType::kInt8,   DType::kInt16,  kI32,          kI64, kU8,
                                          DType::kUInt16, DType::kUInt32, DType::kUInt64};

double roundoff(DType dtype) {
  return dtype == kF16 ? 0x1p-11 : dtype == kBF16 ? 0x1p-8 : dtype == kF32 ? 0x1p-24 : 0x1p-53;
}

Tensor vec(const Numbers& values, DType dtype) {
  return Tensor::from_values(values, {std::ssize(values)}, dtype);
}

Tensor stored(const Shape& shape, double value, DType dtype) {
  return Tensor::from_values(Array::filled(shape, value).values, shape, dtype);
}

void expect_close(const Tensor& got, const Numbers& want, double relative, double absolute,
                  std::source_location where) {
  const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()),
                                   to_string(got.type()));
  const Numbers values = got.to_vector();
  ASSERT_EQ(values.size(), want.size());
  for (size_t i = 0; i < want.size(); ++i) {
    if (values[i] == want[i] || (std::isnan(values[i]) && std::isnan(want[i]))) continue;
    ASSERT_TRUE(std::isfinite(want[i])) << "element " << i << " is " << values[i];
    ASSERT_NEAR(values[i], want[i], relative * std::abs(want[i]) + absolute) << "element " << i;
  }
}

void expect_result(Tensor (*function)(const Tensors&), const Tensors& arguments,
                   const Numbers& want, double roundings, std::source_location where) {
  expect_both_ways([function](const Tensors& x) { return Tensors{function(x)}; }, arguments, want,
                   roundings, where);
}

void expect_gradient(Tensor (*function)(const Tensors&), const Tensors& arguments,
                     const Numbers& want, double roundings, std::source_location where) {
  const Function gradient = [function](const Tensors& x) {
    return grad([&](const Tensors& first) {
      Tensors all = x;
      all[0] = first[0];
      return Tensors{sum(cast(function(all), kF64))};
    })({x[0]});
  };
  expect_both_ways(gradient, arguments, want, roundings, where);
}

}  // namespace demitasse::op_tests
