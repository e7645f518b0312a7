#include "backends/cpu/kernels/gemm/product_table.h"

#include <algorithm>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/sme_tiles.h"
#include "base/message.h"

namespace demitasse::kernels {
namespace {

constexpr DType kSingles[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32};
constexpr DType kDoubles[] = {DType::kFloat64};
constexpr DType kBFloat16s[] = {DType::kBFloat16};
constexpr DType kBytes[] = {DType::kInt8};
constexpr DType kInt32s[] = {DType::kInt32};

/// Of an instruction that multiplies bfloat16, where a vector multiply-add takes 1. Intel's and
/// Apple's cores issue a quarter as many, which leaves no gain to pay for the packing.
double bfloat16_instruction_cost(Isa isa) {
  const CpuMaker maker = cpu_maker();
  const bool is_slow = isa.has(Isa::kNeon) ? maker == CpuMaker::kApple : maker != CpuMaker::kAmd;
  return is_slow && !is_emulated(isa) ? 5 : 1;
}

void add_kernels(Isa isa, std::vector<ProductKernel>& rows) {
  const TileTable& tiles = dispatch<TileTable>(isa);
  const PackingTable& packing = dispatch<PackingTable>(isa);
  const auto add = [&](std::string_view suffix, std::span<const DType> operands,
                       std::span<const DType> results, const TileKernel& tile, Packing a,
                       double instruction_cost = 1) {
    if (tile.multiply == nullptr) return;
    rows.push_back({concat(name_of(isa), suffix),
                    operands,
                    operands,
                    results,
                    isa,
                    instruction_cost / static_cast<double>(tile.lanes * a.depth),
                    a,
                    {a.element, a.depth, a.repackers},
                    tile});
  };
  add("", kSingles, kSingles, tiles.float32, {DType::kFloat32, 1, packing.widened});
  add("", kDoubles, kDoubles, tiles.float64, {DType::kFloat64, 1, packing.widened});
  // x86's products of bytes would saturate, or need an offset, so they are widened to 16 bits.
  add(" int16", kBytes, kInt32s, tiles.int16_pairs, {DType::kInt16, 2, packing.byte_pairs});
  add(" dot", kBytes, kInt32s, tiles.byte_quads, {DType::kInt8, 4, packing.byte_quads});
  add(" matrix", kBytes, kInt32s, tiles.byte_octets, {DType::kInt8, 8, packing.byte_octets, 2});
  add(" dot", kBFloat16s, kSingles, tiles.bfloat16_pairs, {DType::kBFloat16, 2, packing.paired},
      bfloat16_instruction_cost(isa));
  add(" matrix", kBFloat16s, kSingles, tiles.bfloat16_quads,
      {DType::kBFloat16, 4, packing.bfloat16_quads, 2}, bfloat16_instruction_cost(isa));
}

/// The unit makes 256 products in a cycle, or 512 of bytes, for about four cores that would each
/// issue four instructions. Moving the sums in and out takes as long as a depth of 64 or so.
void add_sme_kernels(std::vector<ProductKernel>& rows) {
  const PackingTable& packing = dispatch<PackingTable>(Isa::kSme);
  const auto add = [&](std::span<const DType> operands, std::span<const DType> results,
                       const TileKernel& tile, Packing b, double cost) {
    rows.push_back({"sme outer",
                    operands,
                    operands,
                    results,
                    Isa::kSme,
                    cost,
                    {b.element, b.depth, b.repackers, tile.rows},
                    b,
                    tile,
                    64});
  };
  add(kSingles, kSingles, sme_tiles().float32, {DType::kFloat32, 1, packing.widened}, 16.0 / 256);
  add(kBytes, kInt32s, sme_tiles().byte_quads, {DType::kInt8, 4, packing.byte_quads}, 16.0 / 512);
}

std::vector<ProductKernel> list_kernels() {
  std::vector<ProductKernel> rows;
  for (const Isa isa : supported_isas()) {
    add_kernels(isa, rows);
    if (isa.has(Isa::kSme)) add_sme_kernels(rows);
  }
  return rows;
}

}  // namespace

const std::vector<ProductKernel>& product_kernels() {
  // Never destroyed: a thread may still be in a product when the process exits.
  static const auto* rows = new std::vector(list_kernels());
  return *rows;
}

const ProductKernel& choose_product_kernel(Isa isa, const ProductTypes& types, int64_t extent) {
  const ProductKernel* best = nullptr;
  for (const ProductKernel& row : product_kernels()) {
    const bool fits = isa.has(row.needs) && extent >= row.min_extent &&
                      std::ranges::count(row.a_types, types.a) > 0 &&
                      std::ranges::count(row.b_types, types.b) > 0 &&
                      std::ranges::count(row.result_types, types.result) > 0;
    if (fits && (best == nullptr || row.cost <= best->cost)) best = &row;
  }
  if (best == nullptr) {
    throw TypeError(concat("No kernel for ", name_of(isa), " multiplies ", types.a, " by ", types.b,
                           " to give ", types.result, "."));
  }
  return *best;
}

}  // namespace demitasse::kernels
