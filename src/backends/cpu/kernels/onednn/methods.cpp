// Which products oneDNN takes, and how they are cut into pieces for it.
#include <algorithm>

#include "backends/cpu/kernels/onednn.h"
#include "backends/cpu/kernels/onednn/pieces.h"

namespace demitasse::kernels {
namespace {

using onednn::Layout;
using onednn::PrimitivePointer;

/// An AMX tile has 16 rows and columns, and oneDNN multiplies two by two of them at a time.
constexpr int64_t kMinExtent = 32;
/// The rows that a weight gradient should sum before it pays for writing its result.
constexpr int64_t kMinSummedRows = 256;
/// About how many of the engine's threads one core's AMX unit is worth.
constexpr int64_t kAmxSpeedup = 4;

/// `fills_tiles` and `max_tasks` describe the product.
bool is_wanted(const Target& target, DType dtype, bool fills_tiles, int64_t max_tasks,
               OnednnUse use) {
  // Without AMX, its products of bytes may saturate.
  if (use == OnednnUse::kAlways && dtype != DType::kInt8) {
    return (dtype == DType::kBFloat16 || dtype == DType::kFloat32) && onednn::is_available();
  }
  if (use == OnednnUse::kNever || (dtype != DType::kBFloat16 && dtype != DType::kInt8) ||
      !target.isa.has(Isa::kAvx512Bf16) || !fills_tiles ||
      max_tasks * kAmxSpeedup <= target.threads) {
    return false;
  }
  static const bool has_amx = onednn::can_use_amx();
  return has_amx;
}

/// oneDNN falls back to reference code without a word.
bool is_fast(const PrimitivePointer& primitive, OnednnUse use) {
  if (!primitive) return false;
  const std::string name = primitive->implementation();
  return use == OnednnUse::kAlways ? !name.starts_with("ref")
                                   : name.find("amx") != std::string::npos;
}

/// Each thread gets one piece of at least `least` items.
int64_t piece_for(const Target& target, int64_t items, int64_t least) {
  return ceil_div(items, std::clamp<int64_t>(items / least, 1, target.threads));
}

std::vector<WindowAxis> axes_of(const Window& window) {
  const WindowAxis& depth = window.axes[0];
  const bool is_flat = depth.input == 1 && depth.output == 1 && depth.size == 1;
  return {window.axes.begin() + (is_flat ? 1 : 0), window.axes.end()};
}

/// The layout of a row-major tensor whose axes are `spatial` with `outer` and `inner` on either
/// side of them, or both after them.
Layout layout_of(DType dtype, int64_t outer, const Shape& spatial, int64_t inner, bool is_weights) {
  Shape shape = {outer, inner};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  Strides strides(shape.size());
  int64_t stride = is_weights ? outer * inner : inner;
  for (size_t axis = shape.size(); axis-- > 2; stride *= shape[axis]) strides[axis] = stride;
  strides[0] = is_weights ? 1 : stride;
  strides[1] = is_weights ? outer : 1;
  return onednn::strided(dtype, shape, strides);
}

Shape extents(const Convolution& conv, int64_t WindowAxis::* extent) {
  Shape shape;
  for (const WindowAxis& axis : axes_of(conv.window)) shape.push_back(axis.*extent);
  return shape;
}

Layout plain_weights(const Convolution& conv, DType dtype) {
  return layout_of(dtype, conv.filters, extents(conv, &WindowAxis::size), conv.channels, true);
}

PrimitivePointer conv_primitive(const Convolution& conv, int64_t images) {
  Shape weights = extents(conv, &WindowAxis::size);
  weights.insert(weights.begin(), {conv.filters, conv.channels});
  const auto layouts = [&](DType x, DType kernel, DType y) -> onednn::ConvLayouts {
    return {layout_of(x, images, extents(conv, &WindowAxis::input), conv.channels, false),
            onednn::any_layout(kernel, weights),
            layout_of(y, images, extents(conv, &WindowAxis::output), conv.filters, false),
            axes_of(conv.window)};
  };
  const DType dtype = conv.dtype;
  if (conv.pass == ConvPass::kForward) return conv_forward(layouts(dtype, dtype, conv.result));
  const onednn::ConvLayouts forward = layouts(dtype, dtype, dtype);
  return conv.pass == ConvPass::kInputGrad
             ? conv_input_grad(layouts(conv.result, dtype, dtype), forward)
             : conv_kernel_grad(layouts(dtype, DType::kFloat32, dtype), forward);
}

/// oneDNN's fast kernels assume that every window touches the image.
bool has_ordinary_padding(const WindowAxis& axis) {
  return axis.padding >= 0 && std::max(axis.padding, axis.padding_after()) < axis.span() &&
         axis.input >= axis.dilation;
}

Layout matrix(const MatrixLayout& layout, int64_t rows, int64_t columns) {
  return onednn::strided(layout.stored, {rows, columns}, {layout.row, layout.column});
}

bool is_dense(const MatrixLayout& layout, int64_t rows, int64_t columns) {
  return (layout.column == 1 && layout.row == columns) ||
         (layout.row == 1 && layout.column == rows);
}

onednn::Advance advance(const MatrixBatch& matrices, int64_t stride) {
  const int64_t bytes = bytes_of(matrices.layout.stored);
  return {matrices.offset * bytes, stride * bytes};
}

std::optional<MatmulMethod> with_weights(const Matmul& matmul, OnednnUse use) {
  const auto create = [matmul](int64_t rows, const Layout& weights) {
    return onednn::matmul(matrix(matmul.a.layout, rows, matmul.depth), weights,
                          matrix({matmul.result, matmul.columns, 1}, rows, matmul.columns));
  };
  const PrimitivePointer whole =
      create(matmul.rows, onednn::any_layout(matmul.dtype, {matmul.depth, matmul.columns}));
  if (!is_fast(whole, use)) return std::nullopt;
  const Layout weights = whole->weights();
  return MatmulMethod{.pack =
                          [=](const Target&) {
                            return onednn::make_reorder(
                                matrix(matmul.b.layout, matmul.depth, matmul.columns),
                                advance(matmul.b, 0).offset, weights);
                          },
                      .packed_bytes = onednn::bytes_of(weights),
                      .build =
                          [=](const Target& target, const Matmul& slab) {
                            return onednn::make_split(
                                target,
                                {.items = slab.rows,
                                 .piece = piece_for(target, slab.rows, kMinExtent),
                                 .first = advance(slab.a, slab.depth),
                                 .create = [=](int64_t rows) { return create(rows, weights); }},
                                slab.columns * bytes_of(slab.result));
                          },
                      .max_slabs = std::max<int64_t>(1, matmul.rows / kMinExtent)};
}

std::optional<MatmulMethod> for_weight_gradient(const Matmul& matmul, OnednnUse use) {
  const auto create = [matmul](int64_t depth) {
    return onednn::matmul(
        matrix(matmul.a.layout, matmul.rows, depth), matrix(matmul.b.layout, depth, matmul.columns),
        matrix({DType::kFloat32, matmul.columns, 1}, matmul.rows, matmul.columns));
  };
  if (!is_fast(create(matmul.depth), use)) return std::nullopt;
  return MatmulMethod{.build =
                          [create](const Target& target, const Matmul& slab) {
                            return onednn::make_summed(
                                target,
                                {slab.depth, piece_for(target, slab.depth, kMinSummedRows),
                                 advance(slab.a, slab.rows), advance(slab.b, slab.columns), create},
                                slab.result, slab.rows * slab.columns, nullptr);
                          },
                      .max_slabs = std::max<int64_t>(1, matmul.depth / kMinSummedRows)};
}

}  // namespace

bool has_onednn() { return onednn::is_available(); }

std::optional<ConvMethod> onednn_method(const Target& target, const Convolution& conv,
                                        OnednnUse use) {
  const int64_t pixels = conv.window.output_pixels();
  const bool fills_tiles = std::min({conv.channels * 2, conv.filters, pixels}) >= kMinExtent;
  if (conv.groups != 1 || !std::ranges::all_of(conv.window.axes, has_ordinary_padding) ||
      !is_wanted(target, conv.dtype, fills_tiles, conv.images, use)) {
    return std::nullopt;
  }
  // The layout that oneDNN wants for the weights depends on the batch, so it sees one image.
  const PrimitivePointer single = conv_primitive(conv, 1);
  if (!is_fast(single, use)) return std::nullopt;
  const int64_t x = conv.window.input_pixels() * conv.channels;
  const int64_t y = pixels * conv.filters;
  const int64_t bytes = bytes_of(conv.dtype);
  if (conv.pass == ConvPass::kKernelGrad) {
    const int64_t least = ceil_div(4 * kMinSummedRows, pixels);
    return ConvMethod{.build =
                          [=](const Target& where, int64_t images) {
                            return onednn::make_summed(
                                where,
                                {images,
                                 piece_for(where, images, least),
                                 {0, x * bytes},
                                 {0, y * bytes},
                                 [conv](int64_t count) { return conv_primitive(conv, count); }},
                                conv.result, conv.weight_count(),
                                plain_weights(conv, DType::kFloat32));
                          },
                      .max_slabs = std::max<int64_t>(1, conv.images / least)};
  }
  const bool forward = conv.pass == ConvPass::kForward;
  return ConvMethod{.pack =
                        [=](const Target&) {
                          return onednn::make_reorder(plain_weights(conv, conv.stored_weights), 0,
                                                      single->weights());
                        },
                    .packed_bytes = onednn::bytes_of(single->weights()),
                    .build =
                        [=](const Target& where, int64_t images) {
                          return onednn::make_split(
                              where,
                              {images,
                               1,
                               {0, (forward ? x : y) * bytes},
                               {},
                               [=](int64_t) { return PrimitivePointer(single); }},
                              (forward ? y : x) * bytes_of(conv.result));
                        }};
}

std::optional<MatmulMethod> onednn_method(const Target& target, const Matmul& matmul,
                                          bool b_may_be_weights, OnednnUse use) {
  const auto& [a, b] = std::pair(matmul.a.layout, matmul.b.layout);
  const int64_t least = std::min({matmul.rows, matmul.columns, matmul.depth});
  const bool has_weights = b_may_be_weights && a.column == 1;
  const bool is_weight_gradient =
      a.row == 1 && b.column == 1 && b.stored == matmul.dtype && is_float(matmul.dtype);
  const int64_t max_tasks =
      has_weights ? matmul.rows / kMinExtent : ceil_div(matmul.depth, kMinSummedRows);
  if (!matmul.batch.empty() || least == 1 || !(has_weights || is_weight_gradient) ||
      !is_dense(a, matmul.rows, matmul.depth) || !is_dense(b, matmul.depth, matmul.columns) ||
      !is_wanted(target, matmul.dtype, least >= kMinExtent, max_tasks, use)) {
    return std::nullopt;
  }
  return has_weights ? with_weights(matmul, use) : for_weight_gradient(matmul, use);
}

}  // namespace demitasse::kernels
