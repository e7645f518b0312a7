// What the standard library does not say about files and folders.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace demitasse {

/// Where this user keeps the caches of `program`. Empty if there is no home folder.
std::filesystem::path cache_folder(const std::string& program);
bool is_writable(const std::filesystem::path& path);
/// Whether this user owns `path`, and no other user may write to it.
bool is_writable_only_by_user(const std::filesystem::path& path);
/// Creates an empty file of mode 0600. Returns false if `path` exists or cannot be created.
bool create_private_file(const std::filesystem::path& path);

/// A file that takes the place of `path` only when it is committed. A link keeps pointing at it.
/// Failures throw ValueError.
class Replacement {
 public:
  explicit Replacement(std::string path);
  ~Replacement();
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  void append(const void* data, size_t count) const;
  void commit() const;

 private:
  void check(bool succeeded) const;

  std::string path_;
  std::string target_;
  std::string draft_;
  int file_;
};

}  // namespace demitasse
