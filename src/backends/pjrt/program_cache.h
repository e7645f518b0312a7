// Compiled programs cached on disk, since XLA takes up to minutes for a training step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace demitasse::pjrt {

/// Any number of one user's threads and processes may share a directory. The files are code that
/// will run, and hold the programs' constants, so no other user may write or read them.
class ProgramCache {
 public:
  static constexpr uintmax_t kDefaultMaxBytes = uintmax_t{2} << 30;

  /// Uses the directory that DEMITASSE_CACHE names, or else the user's if `is_enabled_by_default`.
  explicit ProgramCache(bool is_enabled_by_default, uintmax_t max_bytes = kDefaultMaxBytes);

  bool is_enabled() const { return !directory_.empty(); }
  /// Returns nothing for a file that is absent, corrupt, or writable by another user.
  std::optional<std::string> find(std::string_view key) const;
  /// Evicts the least recently used programs, so that the cache stays within `max_bytes`.
  void insert(std::string_view key, std::string_view code) const;

 private:
  std::filesystem::path get_path(std::string_view key) const;
  void evict_down_to(uintmax_t byte_count) const;

  std::filesystem::path directory_;
  uintmax_t max_bytes_;
};

}  // namespace demitasse::pjrt
