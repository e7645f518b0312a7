#include "backends/cpu/scheduling/region_allocator.h"

#include "base/shape.h"
#include "platform/buffer.h"

namespace demitasse::cpu {

int64_t RegionAllocator::take(int64_t bytes) {
  bytes = round_up(bytes, Buffer::kAlignment);
  if (bytes == 0) return 0;
  auto best = gaps_.end();
  for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best == gaps_.end()) {
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      size_ = gaps_.rbegin()->first;
      gaps_.erase(size_);
    }
    size_ += bytes;
    return size_ - bytes;
  }
  const auto [offset, length] = *best;
  gaps_.erase(best);
  if (length > bytes) gaps_[offset + bytes] = length - bytes;
  return offset;
}

void RegionAllocator::give_back(int64_t offset, int64_t bytes) {
  bytes = round_up(bytes, Buffer::kAlignment);
  if (bytes == 0) return;
  if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
    bytes += next->second;
    gaps_.erase(next);
  }
  const auto next = gaps_.lower_bound(offset);
  const auto before = next == gaps_.begin() ? gaps_.end() : std::prev(next);
  if (before != gaps_.end() && before->first + before->second == offset) {
    before->second += bytes;
  } else {
    gaps_[offset] = bytes;
  }
}

}  // namespace demitasse::cpu
