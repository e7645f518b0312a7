// Batched matrix products, and packing their right operands ahead of time.
#pragma once

#include <functional>

#include "backends/cpu/kernels/gemm/gemm.h"

namespace demitasse::kernels {

/// A batch of matrices in a buffer. Distances are in elements.
struct MatrixBatch {
  MatrixLayout layout;
  Strides batch_strides = {};
  int64_t offset = 0;
};

/// result[batch..., rows, columns] = a[batch..., rows, depth] b[batch..., depth, columns], with a
/// row-major result. No extent is zero.
struct Matmul {
  DType dtype = DType::kFloat32;
  DType result = DType::kFloat32;
  Shape batch = {};
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  MatrixBatch a;
  MatrixBatch b;
  /// Whether the second input is what `make_panel_packing` made of `b`.
  bool b_is_packed = false;

  ProductTypes types() const { return {dtype, dtype, result}; }
};

/// One way to compute a product.
struct MatmulMethod {
  /// If set, a kernel that turns b into `packed_bytes` that `build`'s takes instead.
  std::function<KernelPointer(const Target& target)> pack;
  int64_t packed_bytes = 0;
  /// The kernel for a slab: of the batch if there is one, of the rows if b is packed, else of the
  /// depth.
  std::function<KernelPointer(const Target& target, const Matmul& slab)> build;
  /// With more slabs than this, each would be too small to run efficiently.
  int64_t max_slabs = INT64_MAX;
};

/// The method that is expected to be fastest.
MatmulMethod choose_matmul_method(const Target& target, const Matmul& matmul, Weights weights);

/// Inputs: a, b, and then the `CodeTables` if b has a coding. A result of the compute type honours
/// `Arguments::accumulate`.
KernelPointer make_matmul(const Target& target, const Matmul& matmul);
CodeTables code_tables(const Matmul& matmul, const Arguments& arguments);

/// Input: b. Output: `Panels` for each matrix of the batch, `packed_bytes` in all.
KernelPointer make_panel_packing(const Target& target, const Matmul& matmul);
int64_t packed_bytes(Isa isa, const Matmul& matmul);

/// Whether a right operand that meets this many rows is better packed once, by a kernel of its own,
/// than block by block inside the product.
bool is_worth_packing(Weights weights, int64_t rows, int64_t packed_bytes);

/// Into how many slabs `rows` can be cut, if each slab streams `shared_bytes` of weights or sums.
int64_t max_slabs(int64_t rows, int64_t shared_bytes);

}  // namespace demitasse::kernels
