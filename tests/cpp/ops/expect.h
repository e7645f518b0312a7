// Shorthand for the tests of ops.
#pragma once

#include <gtest/gtest.h>

#include <source_location>

#include "demitasse/demitasse.h"
#include "ops/reference.h"

namespace demitasse::op_tests {

constexpr DType kF16 = DType::kFloat16, kBF16 = DType::kBFloat16;
constexpr DType kF32 = DType::kFloat32, kF64 = DType::kFloat64;
constexpr DType kI32 = DType::kInt32, kI64 = DType::kInt64, kU8 = DType::kUInt8;

extern const std::vector<DType> kFloatTypes;
extern const std::vector<DType> kHalfTypes;
extern const std::vector<DType> kIntegerTypes;

/// The largest relative error of one rounding.
double roundoff(DType dtype);

/// A tensor with one axis.
Tensor vec(const Numbers& values, DType dtype = kF32);
/// Stored, so that no rewrite can see that the elements are equal.
Tensor stored(const Shape& shape, double value, DType dtype = kF32);

/// NaN matches NaN, and an infinity itself.
void expect_close(const Tensor& got, const Numbers& want, double relative = 0, double absolute = 0,
                  std::source_location where = std::source_location::current());

/// Checks `function` both eagerly and compiled, allowing `roundings` of its result's type.
void expect_result(Tensor (*function)(const Tensors&), const Tensors& arguments,
                   const Numbers& want, double roundings = 0,
                   std::source_location where = std::source_location::current());
/// The same for the gradient of the sum of the result, with respect to the first argument.
void expect_gradient(Tensor (*function)(const Tensors&), const Tensors& arguments,
                     const Numbers& want, double roundings = 0,
                     std::source_location where = std::source_location::current());

}  // namespace demitasse::op_tests
