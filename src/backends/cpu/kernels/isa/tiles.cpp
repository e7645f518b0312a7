#include "backends/cpu/kernels/gemm/tiles.h"

#include "backends/cpu/kernels/dispatch.h"
#ifdef DEMITASSE_NEON
#include "backends/cpu/kernels/isa/neon_sweep.h"
#else
#include "backends/cpu/kernels/isa/broadcast_sweep.h"
#endif

namespace demitasse::kernels {
namespace {

constexpr int64_t kLineBytes = 64;

/// float64 is rare, so it gets few tile shapes, unless its vectors hold only two.
constexpr bool has_small_tiles(Word word) {
  return word == Word::kFloat64 && !kIsa.has(Isa::kNeon);
}

constexpr int main_vectors(Word word) { return kRegisters == 32 && !has_small_tiles(word) ? 4 : 2; }

/// Three vectors by four rows fill sixteen registers, which leaves none for an unfused product.
constexpr int max_vectors(Word word) {
  return kIsa == Isa::kAvx2 && word == Word::kFloat32 ? 3 : main_vectors(word);
}

/// Beyond eight rows, their addresses no longer fit in the general registers.
constexpr int max_rows(Word word, int vectors) {
  const int rows = kRegisters * 3 / 4 / vectors;
  // On Arm, each row also holds a vector of its words.
  if (kIsa.has(Isa::kNeon) && vectors > 2) return 6;
  return has_small_tiles(word) ? 4 : rows < 8 ? rows : 8;
}

template <typename T, int kRows, int kHeld, int kVectors, typename Vector>
DEMITASSE_INLINE void store_tile(std::byte* c, int64_t c_row, Vector (&sums)[kHeld][kVectors]) {
  DEMITASSE_UNROLL
  for (int row = 0; row < kRows; ++row, c += c_row) {
    DEMITASSE_UNROLL
    for (int v = 0; v + 1 < kVectors; v += 2) {
      store_results(elements<T>(c) + v * kLanesOf<T>, sums[row][v], sums[row][v + 1]);
    }
    if constexpr (kVectors % 2 == 1) {
      store(elements<T>(c) + (kVectors - 1) * kLanesOf<T>, sums[row][kVectors - 1]);
    }
  }
}

/// The one copy of the code for tiles whose last vector is not full.
template <typename T>
[[gnu::noinline]] void store_ragged(const PanelProduct& product, std::byte* c,
                                    const VectorOf<T>* sums, int rows) {
  const int64_t columns = product.columns;
  for (int row = 0; row < rows; ++row, c += product.c_row) {
    for (int64_t j = 0; j < columns; j += kLanesOf<T>) {
      store_up_to(elements<T>(c) + j, *sums++, columns - j);
    }
  }
}

template <typename S, int kRows, int kHeld, int kVectors>
DEMITASSE_INLINE void finish_tile(const PanelProduct& product, std::byte* c,
                                  VectorOf<S> (&sums)[kHeld][kVectors]) {
  constexpr bool kSingle = std::is_same_v<S, float>;
  const bool is_bfloat16 = product.c_type == DType::kBFloat16;
  const bool is_float16 = product.c_type == DType::kFloat16;
  if (product.columns == kVectors * kLanesOf<S>) [[likely]] {
    if constexpr (kSingle) {
      if (is_bfloat16) return store_tile<BFloat16, kRows>(c, product.c_row, sums);
      // Narrowing to float16 in software is too much code to repeat for every tile shape.
      if (is_float16 && kIsa != Isa::kBaseline)
        return store_tile<Float16, kRows>(c, product.c_row, sums);
    }
    if (!is_float16) return store_tile<S, kRows>(c, product.c_row, sums);
  }
  VectorOf<S> spilled[kRows * kVectors];
  store_tile<S, kRows>(reinterpret_cast<std::byte*>(spilled), kVectors * kVectorBytes, sums);
  if constexpr (kSingle) {
    if (is_bfloat16) return store_ragged<BFloat16>(product, c, spilled, kRows);
    if (is_float16) return store_ragged<Float16>(product, c, spilled, kRows);
  }
  store_ragged<S>(product, c, spilled, kRows);
}

/// `count` tiles below one another. Each prefetches `bytes` more of both halves of what is
/// upcoming, since memory gives two streams faster than one.
struct TileRun {
  int64_t first_row;
  int64_t count;
  uintptr_t upcoming;
  int64_t bytes;
};

template <Word kWord, int kRows, int kVectors>
void multiply_tiles(const PanelProduct& product, const TileRun& run) {
  using S = Scalar<kWord>;
  using Vector = VectorOf<S>;
  constexpr int kTogether = rows_together(kWord);
  constexpr int kHeld = (kRows + kTogether - 1) / kTogether * kTogether;
  const int64_t a_group = kTogether * product.a_row;
  const std::byte* a_tile = product.a + run.first_row * product.a_row;
  std::byte* c = product.c + run.first_row * product.c_row;
  const std::byte* addend =
      product.addend == nullptr ? nullptr : product.addend + run.first_row * product.addend_row;
  const int64_t half = product.upcoming_bytes / 2;
  // A longer burst would stall the arithmetic, so those prefetches are spread over the depth.
  const int64_t pace = run.bytes > 4 * kLineBytes ? (run.bytes - 1) / product.depth + 1 : 0;
  uintptr_t upcoming = run.upcoming;
  for (int64_t tiles = run.count; tiles > 0;
       --tiles, c += kRows * product.c_row, upcoming += run.bytes) {
    for (int64_t at = 0; pace == 0 && at < run.bytes; at += kLineBytes) {
      prefetch<2>(upcoming + at);
      prefetch<2>(upcoming + at + half);
    }
    const std::byte* a[kHeld / kTogether];
    Vector sums[kHeld][kVectors];
    DEMITASSE_UNROLL
    for (int group = 0; group < kHeld / kTogether; ++group, a_tile = opaque(a_tile + a_group)) {
      a[group] = a_tile;
      DEMITASSE_UNROLL
      for (int i = group * kTogether * kVectors; i < (group + 1) * kTogether * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = Vector{};
      }
    }
    if (addend != nullptr) {
      DEMITASSE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        DEMITASSE_UNROLL
        for (int at = 0; at < kVectors * kVectorBytes; at += kLineBytes) {
          __builtin_prefetch(addend + row * product.addend_row + at);
        }
      }
    }

    sweep<kWord>(a, product, {upcoming, half, pace}, sums);
    if (addend != nullptr) {
      DEMITASSE_UNROLL
      for (int row = 0; row < kRows; ++row, addend += product.addend_row) {
        DEMITASSE_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          using Sum = std::conditional_t<is_exact(kWord), UInts, Vector>;
          sums[row][v] = Vector(Sum(sums[row][v]) + load_as<Sum>(addend + v * kVectorBytes));
        }
      }
    }
    finish_tile<S, kRows>(product, c, sums);
  }
}

/// Cuts the rows into tiles of nearly equal height, since a very low one cannot hide latency.
template <Word kWord, int kVectors, int... kHeights>
DEMITASSE_INLINE void multiply_rows(const PanelProduct& product,
                                    std::integer_sequence<int, kHeights...>) {
  using Function = void (*)(const PanelProduct&, const TileRun&);
  constexpr int kTogether = rows_together(kWord);
  static constexpr Function kByHeight[] = {
      multiply_tiles<kWord, (kHeights + 1) * kTogether, kVectors>...};
  if constexpr (kTogether == 2) {
    if (product.rows % 2 == 1) multiply_tiles<kWord, 1, kVectors>(product, {product.rows - 1, 1});
    if (product.rows == 1) return;
  }
  // From here on, rows that lie together count as one.
  constexpr uint32_t kMaxRows = sizeof...(kHeights);
  const auto rows = static_cast<uint32_t>(product.rows) / kTogether;
  const uint32_t tiles = (rows + kMaxRows - 1) / kMaxRows;
  const uint32_t height = rows / tiles;
  const uint32_t taller = rows % tiles;
  // One tile has too little arithmetic to hide the prefetches behind.
  const auto half_lines = static_cast<uint32_t>(product.upcoming_bytes / 2 / kLineBytes);
  const int64_t bytes = tiles >= 2 ? (half_lines + tiles - 1) / tiles * kLineBytes : 0;
  const auto upcoming = reinterpret_cast<uintptr_t>(product.upcoming);
  if (taller > 0) kByHeight[height](product, {0, taller, upcoming, bytes});
  kByHeight[height - 1](product, {taller * (height + 1) * kTogether, tiles - taller,
                                  upcoming + taller * bytes, bytes});
}

template <Word kWord, int kVectors = max_vectors(kWord)>
void multiply_panel(const PanelProduct& product) {
  if constexpr (kVectors > 1) {
    if (product.columns <= (kVectors - 1) * kLanesOf<Scalar<kWord>>) {
      return multiply_panel<kWord, kVectors - 1>(product);
    }
  }
  constexpr int kHeights = max_rows(kWord, kVectors) / rows_together(kWord);
  multiply_rows<kWord, kVectors>(product, std::make_integer_sequence<int, kHeights>{});
}

template <Word kWord>
constexpr TileKernel tile_kernel() {
  if constexpr (!is_built(kWord)) {
    return {};
  } else {
    constexpr int kWidth = kLanesOf<Scalar<kWord>>;
    return {multiply_panel<kWord>, kWidth, max_rows(kWord, main_vectors(kWord)),
            main_vectors(kWord) * kWidth, max_vectors(kWord) * kWidth};
  }
}

}  // namespace

template <>
const TileTable& table_for<TileTable, kIsa.features>() {
  static constexpr TileTable kTable = {
      tile_kernel<Word::kFloat32>(),      tile_kernel<Word::kFloat64>(),
      tile_kernel<Word::kBFloat16Pair>(), tile_kernel<Word::kInt16Pair>(),
      tile_kernel<Word::kInt8Quad>(),     tile_kernel<Word::kBFloat16Quad>(),
      tile_kernel<Word::kInt8Octet>()};
  return kTable;
}

}  // namespace demitasse::kernels
