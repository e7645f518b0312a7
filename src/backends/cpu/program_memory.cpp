#include "backends/cpu/program_memory.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "platform/process.h"

namespace demitasse {
namespace {

/// A small program must not borrow a large one's arena, or that would need a second meanwhile.
constexpr size_t kMaxOversized = 16;
constexpr size_t kSmallestShared = 16 << 10;
constexpr size_t kSamples = 16;
constexpr size_t kSampleBytes = 64;

/// Its mutex is held only for look-ups.
struct Store {
  std::mutex mutex;
  /// In rising order of size.
  std::vector<Workspace::Arena> idle;
  /// By name or by digest. Nobody writes to a buffer while it is listed.
  std::unordered_map<std::string, std::weak_ptr<Buffer>> prepared;
  size_t prepared_after_sweep = 0;
};

// Never destroyed, because other threads may still run programs while the process exits.
Store& store() {
  static auto* const instance = new Store;
  return *instance;
}

// Another thread may have been changing it, so the child of a fork starts afresh.
[[maybe_unused]] const bool kArenaForkHandler =
    on_fork(nullptr, nullptr, [] { std::construct_at(&store()); });

size_t get_arena_size(const Workspace::Arena& arena) { return arena.buffer->size(); }

/// The smallest that fits, or else one that a new arena would make needless.
Workspace::Arena take_idle(size_t bytes) {
  const std::scoped_lock lock(store().mutex);
  std::vector<Workspace::Arena>& idle = store().idle;
  auto found = std::ranges::lower_bound(idle, bytes, {}, get_arena_size);
  if (found == idle.end() || get_arena_size(*found) / kMaxOversized > bytes) {
    if (found == idle.begin()) return {};
    --found;
    if (get_arena_size(*found) < bytes / kMaxOversized) return {};
  }
  Workspace::Arena arena = std::move(*found);
  idle.erase(found);
  return arena;
}

size_t digest_of(const Buffer& buffer) {
  size_t digest = buffer.size();
  for (size_t i = 0; i < kSamples; ++i) {
    const auto* sample =
        reinterpret_cast<const char*>(buffer.data()) + buffer.size() / kSamples * i;
    digest = digest * 31 + std::hash<std::string_view>()({sample, kSampleBytes});
  }
  return digest;
}

}  // namespace

Workspace::ArenaLease::ArenaLease(const Workspace& workspace)
    : arena_(take_idle(*workspace.bytes_)) {
  if (arena_.buffer && get_arena_size(arena_) >= *workspace.bytes_) return;
  arena_.buffer.reset();
  arena_ = {std::make_unique<Buffer>(*workspace.bytes_), workspace.bytes_};
}

Workspace::ArenaLease::~ArenaLease() {
  const std::scoped_lock lock(store().mutex);
  if (arena_.maker.expired()) return;
  std::vector<Arena>& idle = store().idle;
  const auto place = std::ranges::lower_bound(idle, get_arena_size(arena_), {}, get_arena_size);
  idle.insert(place, std::move(arena_));
}

Workspace::~Workspace() {
  bytes_.reset();
  const std::scoped_lock lock(store().mutex);
  std::erase_if(store().idle, [](const Arena& arena) { return arena.maker.expired(); });
}

bool Prepared::find_or_make_private(std::string name) {
  name_ = std::move(name);
  was_found_ = false;
  if (buffer_ && bytes_ < kSmallestShared) return false;
  {
    const std::scoped_lock lock(store().mutex);
    auto& listed = store().prepared;
    if (const auto found = listed.find(name_); found != listed.end()) {
      if (std::shared_ptr<Buffer> other = found->second.lock()) {
        buffer_ = std::move(other);
        key_ = name_;
        return was_found_ = true;
      }
    }
    if (buffer_.use_count() == 1) {
      const auto own = listed.find(key_);
      if (own != listed.end() && own->second.lock() == buffer_) listed.erase(own);
      return false;
    }
  }
  buffer_ = std::make_shared<Buffer>(bytes_);
  // A kernel may leave gaps, which must compare equal.
  if (name_.empty()) std::memset(buffer_->data(), 0, bytes_);
  return false;
}

size_t Prepared::share() {
  if (was_found_) return 0;
  if (bytes_ < kSmallestShared) return bytes_;
  key_ = name_.empty() ? std::to_string(digest_of(*buffer_)) : name_;
  std::shared_ptr<Buffer> other;
  {
    Store& all = store();
    const std::scoped_lock lock(all.mutex);
    if (all.prepared.size() > 2 * all.prepared_after_sweep) {
      std::erase_if(all.prepared, [](const auto& entry) { return entry.second.expired(); });
      all.prepared_after_sweep = all.prepared.size();
    }
    other = std::exchange(all.prepared[key_], buffer_).lock();
  }
  if (!other || other->size() != bytes_ || std::memcmp(other->data(), data(), bytes_) != 0)
    return bytes_;
  buffer_ = other;
  const std::scoped_lock lock(store().mutex);
  store().prepared[key_] = other;
  return 0;
}

}  // namespace demitasse
