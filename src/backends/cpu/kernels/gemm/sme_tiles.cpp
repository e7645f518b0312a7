#include "backends/cpu/kernels/gemm/sme_tiles.h"

namespace demitasse::kernels {

#ifdef DEMITASSE_HAS_SME

namespace {

constexpr int kSmeLanes = 16;
constexpr int kSmeSide = 2 * kSmeLanes;

enum class SmeResult : uint8_t { kFloat32, kBFloat16, kFloat16, kInt32 };

/// One block of assembly, since compiled code may not run in streaming mode: Apple's cores lack the
/// SVE instructions that compilers put around it.
///
/// The sums are four squares of 16 lanes. Seen as bytes, the unit has the two halves of row r in
/// its rows 4 (r % 16) + 2 (r / 16) and the next. The addend comes last, since a chain of sums
/// through all blocks of depth would err more.
template <SmeResult kResult>
void multiply_outer(const PanelProduct& product) {
  const std::byte* a = product.a;
  const std::byte* addend = product.addend;
  std::byte* c = product.c;
  int64_t rows = product.rows;
  asm volatile(R"(
    .arch_extension sme
    smstart
    mov x9, #16
    ptrue p4.b
    whilelt p2.s, xzr, %[columns]
    whilelt p3.s, x9, %[columns]
  1:
    whilelt p0.s, xzr, %[rows]
    whilelt p1.s, x9, %[rows]
    mov x10, #32
    cmp %[rows], x10
    csel x10, %[rows], x10, lt
    zero {za}
    mov x11, %[a]
    mov x12, %[b]
    mov x13, %[depth]
  2:
    ld1w {z0.s}, p0/z, [x11]
    ld1w {z1.s}, p1/z, [x11, #1, mul vl]
    ld1w {z2.s}, p2/z, [x12]
    ld1w {z3.s}, p3/z, [x12, #1, mul vl]
    .if %c[is_exact]
    smopa za0.s, p4/m, p4/m, z0.b, z2.b
    smopa za1.s, p4/m, p4/m, z0.b, z3.b
    smopa za2.s, p4/m, p4/m, z1.b, z2.b
    smopa za3.s, p4/m, p4/m, z1.b, z3.b
    .else
    fmopa za0.s, p4/m, p4/m, z0.s, z2.s
    fmopa za1.s, p4/m, p4/m, z0.s, z3.s
    fmopa za2.s, p4/m, p4/m, z1.s, z2.s
    fmopa za3.s, p4/m, p4/m, z1.s, z3.s
    .endif
    add x11, x11, %[a_step]
    add x12, x12, %[b_step]
    subs x13, x13, #1
    b.ne 2b
    mov x11, #0
  3:
    ubfiz w12, w11, #2, #4
    lsr w13, w11, #4
    add w12, w12, w13, lsl #1
    mova z0.b, p4/m, za0h.b[w12, 0]
    mova z1.b, p4/m, za0h.b[w12, 1]
    cbz %[addend], 4f
    ld1w {z2.s}, p2/z, [%[addend]]
    ld1w {z3.s}, p3/z, [%[addend], #1, mul vl]
    .if %c[is_exact]
    add z0.s, z0.s, z2.s
    add z1.s, z1.s, z3.s
    .else
    fadd z0.s, z0.s, z2.s
    fadd z1.s, z1.s, z3.s
    .endif
    add %[addend], %[addend], %[addend_row]
  4:
    .if %c[is_bfloat16]
    bfcvt z0.h, p4/m, z0.s
    bfcvt z1.h, p4/m, z1.s
    .elseif %c[is_float16]
    fcvt z0.h, p4/m, z0.s
    fcvt z1.h, p4/m, z1.s
    .endif
    .if %c[is_bfloat16] | %c[is_float16]
    st1h {z0.s}, p2, [%[c]]
    st1h {z1.s}, p3, [%[c], #1, mul vl]
    .else
    st1w {z0.s}, p2, [%[c]]
    st1w {z1.s}, p3, [%[c], #1, mul vl]
    .endif
    add %[c], %[c], %[c_row]
    add x11, x11, #1
    cmp x11, x10
    b.lt 3b
    add %[a], %[a], %[a_row], lsl #5
    subs %[rows], %[rows], #32
    b.gt 1b
    smstop
  )"
               : [a] "+&r"(a), [addend] "+&r"(addend), [c] "+&r"(c), [rows] "+&r"(rows)
               : [b] "r"(product.b), [columns] "r"(product.columns), [depth] "r"(product.depth),
                 [a_row] "r"(product.a_row), [a_step] "r"(product.a_step),
                 [b_step] "r"(product.b_step), [addend_row] "r"(product.addend_row),
                 [c_row] "r"(product.c_row), [is_exact] "i"(int{kResult == SmeResult::kInt32}),
                 [is_bfloat16] "i"(int{kResult == SmeResult::kBFloat16}),
                 [is_float16] "i"(int{kResult == SmeResult::kFloat16})
               // Each change of mode clears all vector registers.
               : "cc", "memory", "x9", "x10", "x11", "x12", "x13", "v0", "v1", "v2", "v3", "v4",
                 "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16",
                 "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28",
                 "v29", "v30", "v31");
}

void multiply_outer_floats(const PanelProduct& product) {
  if (product.c_type == DType::kBFloat16) return multiply_outer<SmeResult::kBFloat16>(product);
  if (product.c_type == DType::kFloat16) return multiply_outer<SmeResult::kFloat16>(product);
  multiply_outer<SmeResult::kFloat32>(product);
}

constexpr TileKernel sme_tile(void (*multiply)(const PanelProduct&)) {
  // The unit reads from the second-level cache.
  return {multiply, kSmeLanes, kSmeSide, kSmeSide, kSmeSide, 256 << 10};
}

}  // namespace

const SmeTiles& sme_tiles() {
  static constexpr SmeTiles kTiles = {sme_tile(multiply_outer_floats),
                                      sme_tile(multiply_outer<SmeResult::kInt32>)};
  return kTiles;
}

#else

const SmeTiles& sme_tiles() {
  static constexpr SmeTiles kNone = {};
  return kNone;
}

#endif

}  // namespace demitasse::kernels
