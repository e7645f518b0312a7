// oneDNN, loaded when first wanted. Its primitives run on one thread, inside the engine's tasks.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backends/cpu/kernels/conv/window.h"
#include "base/shape.h"
#include "demitasse/dtype.h"

struct dnnl_memory_desc;

namespace demitasse::kernels::onednn {

/// Loads the library, or says once why it cannot. Nothing else here may be used unless it could.
bool is_available();
/// Whether this CPU has AMX, and the system lets oneDNN use it.
bool can_use_amx();

/// How a tensor lies in memory, with its axes in oneDNN's order.
using Layout = std::shared_ptr<const dnnl_memory_desc>;

Layout strided(DType dtype, const Shape& shape, const Strides& strides);
/// Whichever layout the primitive likes best.
Layout any_layout(DType dtype, const Shape& shape);
int64_t bytes_of(const Layout& layout);

/// One or two inputs and an output. Several threads may run it at once.
class Primitive {
 public:
  virtual ~Primitive() = default;

  virtual void run(const void* first, const void* second, void* result,
                   std::byte* scratch) const = 0;
  /// A multiple of 64.
  virtual int64_t scratch_bytes() const = 0;
  /// "brgconv:avx512_core_amx"
  virtual std::string implementation() const = 0;
  /// What `any_layout` became for the weights, or for their gradient.
  virtual Layout weights() const = 0;
};

/// Null if oneDNN has no implementation.
using PrimitivePointer = std::shared_ptr<const Primitive>;

PrimitivePointer reorder(const Layout& from, const Layout& to);
PrimitivePointer matmul(const Layout& a, const Layout& b, const Layout& result);

struct ConvLayouts {
  Layout x;
  Layout weights;
  Layout y;
  /// Those that the tensors have.
  std::vector<WindowAxis> axes;
};

/// The inputs are those of `ConvPass`. `forward` has the operands' type in all of its layouts.
PrimitivePointer conv_forward(const ConvLayouts& conv);
PrimitivePointer conv_input_grad(const ConvLayouts& conv, const ConvLayouts& forward);
PrimitivePointer conv_kernel_grad(const ConvLayouts& conv, const ConvLayouts& forward);

}  // namespace demitasse::kernels::onednn
