#include "backends/cpu/kernels/attention/heads.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/gemm.h"

namespace demitasse::kernels {
namespace {

/// A score this far below the largest has a weight of exactly zero.
constexpr float kWeightlessGap = 89;
/// With more, as in decoding from a cache, reading the hidden keys would be much of the work.
constexpr int64_t kMaxCheckedKeysPerRow = 4;

bool holds(const uint8_t* mask, KeyRange keys, uint8_t value) {
  return std::memchr(mask + keys.begin, value, keys.end - keys.begin) != nullptr;
}

/// Drops the hidden keys at both ends, and the mask itself if it hides no others.
void trim_to_mask(QueryRow& row) {
  auto& [begin, end] = row.visible;
  const void* first = std::memchr(row.mask + begin, 1, end - begin);
  begin =
      first == nullptr ? end : static_cast<int32_t>(static_cast<const uint8_t*>(first) - row.mask);
  while (end - begin > 64 && !holds(row.mask, {end - 64, end}, 1)) end -= 64;
  while (end > begin && row.mask[end - 1] == 0) --end;
  if (!holds(row.mask, row.visible, 0)) row.mask = nullptr;
}

}  // namespace

std::byte* ScratchParts::take(int64_t bytes) {
  std::byte* part = memory_ == nullptr ? nullptr : memory_ + bytes_;
  bytes_ += round_up(bytes, 64);
  return part;
}

FloatRows ScratchParts::floats(int64_t rows, int64_t columns) {
  const int64_t stride = spread_stride(columns * 4);
  return {reinterpret_cast<float*>(take(rows * stride)), stride / 4};
}

QueryRow* ScratchParts::query_rows(int64_t count) {
  return reinterpret_cast<QueryRow*>(take(count * static_cast<int64_t>(sizeof(QueryRow))));
}

Heads::Heads(Isa isa, const Attention& attention)
    : attention_(attention),
      routines_(dispatch<ScoreTable>(isa)),
      tile_(dispatch<TileTable>(isa).float32) {
  for (const AttentionInput input : {kQueryInput, kKeyInput, kValueInput, kCotangentInput}) {
    const DType dtype = attention.inputs[input].dtype;
    repackers_[input] = dispatch<PackingTable>(isa).widened(dtype, dtype);
  }
}

double Heads::product_cost() const {
  return static_cast<double>(count()) * static_cast<double>(rows() + 8) *
         static_cast<double>(attention_.keys * attention_.depth) / tile_.lanes;
}

const std::byte* Heads::address(const Arguments& arguments, AttentionInput input, int64_t head,
                                int64_t member, int64_t position) const {
  const auto& [exists, dtype, offset, strides] = attention_.inputs[input];
  if (!exists) return nullptr;
  const int64_t element = offset + head / attention_.heads * strides[0] +
                          head % attention_.heads * strides[1] + member * strides[2] +
                          position * strides[3];
  return arguments.input(input) + element * bytes_of(dtype);
}

int64_t Heads::width_of(AttentionInput input) const {
  return input == kQueryInput || input == kKeyInput ? attention_.depth : attention_.value_depth;
}

void Heads::describe_rows(const Arguments& arguments, int64_t head, Range range,
                          QueryRow* rows) const {
  const auto keys = static_cast<int32_t>(attention_.keys);
  for (int64_t at = range.begin; at < range.end; ++at) {
    const KeyRange given = *row_of<KeyRange>(arguments, kRangesInput, head, at);
    const int32_t begin = std::clamp(given.begin, 0, keys);
    QueryRow& row = *rows++;
    row = {.index = (head * attention_.group + at % attention_.group) * attention_.queries +
                    at / attention_.group,
           .visible = {begin, std::clamp(given.end, begin, keys)},
           .mask = row_of<uint8_t>(arguments, kMaskInput, head, at),
           .bias = row_of<float>(arguments, kBiasInput, head, at),
           .draws = row_of<RowDraws>(arguments, kDrawsInput, head, at),
           .most = -FLT_MAX};
    if (row.mask != nullptr) trim_to_mask(row);
    row.reach = row.visible;
  }
}

bool Heads::hides_keys(const QueryRow& row) const {
  return row.mask != nullptr || row.visible.end - row.visible.begin < attention_.keys;
}

void Heads::reach_all_keys(QueryRow& row) const {
  row.reach = {0, static_cast<int32_t>(attention_.keys)};
  row.is_wide = true;
}

bool Heads::widen_reach(const ScoreSettings& settings, QueryRow& row) const {
  const bool is_zero = attention_.zeroes_hidden && is_empty(row.visible);
  const bool has_weight =
      !is_zero && row.most <= std::max(settings.fill, -FLT_MAX) + kWeightlessGap;
  const bool spreads_nan =
      attention_.keeps_non_finite && !(std::isfinite(row.total) && std::isfinite(row.agreement));
  if (!hides_keys(row) || row.is_wide || !(has_weight || spreads_nan)) return false;
  reach_all_keys(row);
  return true;
}

void Heads::widen_for_non_finite(const Arguments& arguments, AttentionInput input, int64_t head,
                                 std::span<QueryRow> rows, FloatRows buffer,
                                 int32_t buffer_rows) const {
  if (!attention_.keeps_non_finite || attention_.keys > kMaxCheckedKeysPerRow * this->rows() ||
      std::ranges::none_of(rows, [&](const QueryRow& row) { return hides_keys(row); })) {
    return;
  }
  const auto key_count = static_cast<int32_t>(attention_.keys);
  for (int32_t key = 0; key < key_count; key += buffer_rows) {
    const KeyRange block = {key, std::min(key + buffer_rows, key_count)};
    read_keys(arguments, input, head, block, false, buffer);
    if (!routines_.are_finite(buffer, block.end - key, static_cast<int32_t>(width_of(input)))) {
      for (QueryRow& row : rows) reach_all_keys(row);
      return;
    }
  }
}

KeyRange Heads::reached(std::span<const QueryRow> rows, KeyRange keys) const {
  KeyRange all = {keys.end, keys.begin};
  for (const QueryRow& row : rows) {
    const KeyRange own = {std::max(row.reach.begin, keys.begin), std::min(row.reach.end, keys.end)};
    if (is_empty(own) || (own.begin >= all.begin && own.end <= all.end)) continue;
    if (row.mask != nullptr && !row.is_wide && !holds(row.mask, own, 1)) continue;
    all = {std::min(all.begin, own.begin), std::max(all.end, own.end)};
  }
  if (is_empty(all)) return all;
  return {all.begin & -tile_.lanes, std::min((all.end + tile_.lanes - 1) & -tile_.lanes, keys.end)};
}

void Heads::read_rows(const Arguments& arguments, AttentionInput input, int64_t head, Range range,
                      float factor, FloatRows to) const {
  const int64_t group = attention_.group, width = width_of(input);
  for (int64_t row = range.begin; row < std::min(range.begin + group, range.end); ++row) {
    repackers_[input].depth_along({row_of<std::byte>(arguments, input, head, row),
                                   attention_.inputs[input].strides[3],
                                   reinterpret_cast<std::byte*>(to[row - range.begin]),
                                   to.stride * group, ceil_div(range.end - row, group), width});
  }
  for (int64_t row = 0; factor != 1 && row < range.end - range.begin; ++row) {
    routines_.scale(to[row], factor, to[row], width, false);
  }
}

void Heads::read_keys(const Arguments& arguments, AttentionInput input, int64_t head, KeyRange keys,
                      bool transposed, FloatRows to) const {
  const Repackers& repackers = repackers_[input];
  (transposed ? repackers.transpose : repackers.depth_along)(
      {address(arguments, input, head, 0, keys.begin), attention_.inputs[input].strides[3],
       reinterpret_cast<std::byte*>(to.first), to.stride, keys.end - keys.begin, width_of(input)});
}

void Heads::multiply(Product kind, FloatRows a, FloatRows b, FloatRows c, Extents extents) const {
  const bool turned = kind == Product::kAddTransposed;
  const int64_t block_depth =
      extents.depth > 128 ? even_block(extents.depth, tile_.near_depth()) : extents.depth;
  PanelProduct product = {.a_row = 4 * (turned ? 1 : a.stride),
                          .a_step = 4 * (turned ? a.stride : 1),
                          .b_step = 4 * b.stride,
                          .rows = extents.rows,
                          .addend_row = 4 * c.stride,
                          .c_row = 4 * c.stride,
                          .c_type = DType::kFloat32};
  for (int64_t column = 0; column < extents.columns; column += product.columns) {
    const int64_t left = extents.columns - column;
    product.columns = left <= tile_.max_columns ? left : tile_.columns;
    product.c = reinterpret_cast<std::byte*>(c.first + column);
    for (int64_t k = 0; k < extents.depth; k += block_depth) {
      product.a = reinterpret_cast<std::byte*>(a.first) + k * product.a_step;
      product.b = reinterpret_cast<std::byte*>(b[k] + column);
      product.depth = std::min(block_depth, extents.depth - k);
      product.addend = kind == Product::kAssign && k == 0 ? nullptr : product.c;
      tile_.multiply(product);
    }
  }
}

}  // namespace demitasse::kernels
