// The table of product kernels, and the choice among them.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/kernels/gemm/tiles.h"
#include "platform/isa.h"

namespace demitasse::kernels {

/// The types of the values in `result = a b`, however they are stored.
struct ProductTypes {
  DType a = DType::kFloat32;
  DType b = DType::kFloat32;
  DType result = DType::kFloat32;
};

/// How a kernel wants one operand: as words, each of `depth` neighbours along the contracted axis.
struct Packing {
  /// A product's depth may be cut at multiples of this: between words, and between bytes of codes.
  int64_t depth_unit() const { return std::max<int64_t>(depth, 2); }
  int64_t word_bytes() const { return depth * static_cast<int64_t>(size_of(element)); }

  DType element;
  int64_t depth;
  RepackerChoice repackers;
  /// For a left operand, how many rows have their words side by side.
  int64_t rows_together = 1;
};

struct ProductKernel {
  std::string name;
  /// The types that it takes and gives, in any combination.
  std::span<const DType> a_types, b_types, result_types;
  Isa needs;
  /// The time of one product of two elements, where a vector multiply-add takes 1.
  double cost;
  /// The two have the same depth.
  Packing a, b;
  TileKernel tile;
  /// With less depth or fewer columns than this, its cost does not hold.
  int64_t min_extent = 0;
};

/// The kernels that this CPU can run.
const std::vector<ProductKernel>& product_kernels();

/// The cheapest that takes these types and needs no more than `isa`; of equals, the last. `extent`
/// is the smaller of the depth and the columns.
const ProductKernel& choose_product_kernel(Isa isa, const ProductTypes& types, int64_t extent = 0);

}  // namespace demitasse::kernels
