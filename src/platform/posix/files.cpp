#include "platform/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/message.h"
#include "base/settings.h"
#include "platform/system.h"

namespace demitasse {
namespace {

namespace fs = std::filesystem;

/// macOS refuses to write 2 GiB at once.
constexpr size_t kLargestWrite = size_t{1} << 30;

std::string target_of(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) && fs::is_symlink(path, error)
             ? fs::canonical(path).string()
             : path;
}

std::string draft_of(const std::string& path) {
  static std::atomic<int> drafts = 0;
  return concat(path, ".", getpid(), "-", drafts++, ".partial");
}

}  // namespace

fs::path cache_folder(const std::string& program) {
  if (const auto caches = text_setting("XDG_CACHE_HOME")) return fs::path(*caches) / program;
  const auto home = text_setting("HOME");
  return home ? fs::path(*home) / kCachesInHome / program : fs::path();
}

bool is_writable(const fs::path& path) { return access(path.c_str(), W_OK) == 0; }

bool is_writable_only_by_user(const fs::path& path) {
  struct stat status = {};
  return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool create_private_file(const fs::path& path) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  return file >= 0 && close(file) == 0;
}

Replacement::Replacement(std::string path)
    : path_(std::move(path)), target_(target_of(path_)), draft_(draft_of(target_)) {
  file_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  check(file_ >= 0);
  struct stat earlier = {};
  if (stat(target_.c_str(), &earlier) == 0) fchmod(file_, earlier.st_mode & 0777);
}

Replacement::~Replacement() {
  close(file_);
  unlink(draft_.c_str());
}

void Replacement::append(const void* data, size_t count) const {
  for (size_t done = 0; done < count;) {
    const ssize_t written =
        write(file_, static_cast<const char*>(data) + done, std::min(count - done, kLargestWrite));
    check(written >= 0 || errno == EINTR);
    done += std::max<ssize_t>(written, 0);
  }
}

void Replacement::commit() const {
  check(fsync(file_) == 0 && rename(draft_.c_str(), target_.c_str()) == 0);
}

void Replacement::check(bool succeeded) const {
  if (!succeeded)
    throw ValueError(concat(path_, " cannot be written: ", std::strerror(errno), "."));
}

}  // namespace demitasse
