#include "backends/pjrt/program_cache.h"

#include <algorithm>
#include <fstream>
#include <random>
#include <sstream>
#include <tuple>
#include <vector>

#include "base/message.h"
#include "base/settings.h"
#include "platform/files.h"

namespace demitasse::pjrt {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".xla-program";

std::string compute_checksum(std::string_view bytes) {
  return text_of(std::hash<std::string_view>()(bytes));
}

/// A file holds its whole key, so that a hash collision cannot return another program.
std::string make_header(std::string_view key) { return concat(key.size(), "\n", key); }

/// Creates `directory` if necessary. Returns why it cannot be the cache, or an empty string.
std::string_view prepare_directory(const fs::path& directory) {
  std::error_code ignored;
  if (fs::create_directories(directory, ignored)) {
    fs::permissions(directory, fs::perms::owner_all, ignored);
  }
  if (!fs::is_directory(directory, ignored) || !is_writable(directory)) {
    return "is not a writable directory";
  }
  if (!is_writable_only_by_user(directory)) {
    return "another user owns or can write to. Cached programs are executable code, so use a "
           "directory of your own, and run `chmod go-w` on it";
  }
  return {};
}

}  // namespace

ProgramCache::ProgramCache(bool is_enabled_by_default, uintmax_t max_bytes)
    : max_bytes_(max_bytes) {
  const std::optional<std::string> setting = text_setting("DEMITASSE_CACHE");
  if (setting ? lower_case(*setting) == "off" || *setting == "0" : !is_enabled_by_default) return;
  const fs::path directory = setting ? fs::path(*setting) : cache_folder("demitasse");
  const std::string_view problem = prepare_directory(directory);
  if (problem.empty()) {
    directory_ = fs::absolute(directory);
    evict_down_to(max_bytes_);
  } else if (setting) {
    throw ValueError(concat("DEMITASSE_CACHE is '", *setting, "', which ", problem, "."));
  }
}

fs::path ProgramCache::get_path(std::string_view key) const {
  return directory_ / concat(compute_checksum(key), kSuffix);
}

std::optional<std::string> ProgramCache::find(std::string_view key) const {
  const fs::path path = get_path(key);
  if (!is_writable_only_by_user(path)) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string header = make_header(key);
  std::string_view rest = contents.view();
  if (!rest.starts_with(header)) return std::nullopt;
  rest.remove_prefix(header.size());
  const size_t line_end = rest.find('\n');
  const std::string_view code = rest.substr(line_end + 1);
  if (rest.substr(0, line_end) != compute_checksum(code)) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(code);
}

void ProgramCache::insert(std::string_view key, std::string_view code) const {
  const std::string header = concat(make_header(key), compute_checksum(code), "\n");
  const uintmax_t file_size = header.size() + code.size();
  if (file_size > max_bytes_) return;
  evict_down_to(max_bytes_ - file_size);
  const fs::path temporary = directory_ / concat("temporary-", std::random_device()(), kSuffix);
  if (!create_private_file(temporary)) return;
  std::error_code ignored;
  if (std::ofstream(temporary, std::ios::binary) << header << code << std::flush) {
    fs::rename(temporary, get_path(key), ignored);
  }
  fs::remove(temporary, ignored);
  evict_down_to(max_bytes_);  // Another process may have inserted a program meanwhile.
}

void ProgramCache::evict_down_to(uintmax_t byte_count) const {
  constexpr fs::perms kShared = fs::perms::group_all | fs::perms::others_all;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> files;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(directory_, error)) {
    if (file.path().extension() != kSuffix) continue;
    const uintmax_t file_size = file.file_size(error);
    if (error) continue;
    if ((file.status(error).permissions() & kShared) != fs::perms::none) {
      fs::remove(file.path(), error);
    } else {
      files.emplace_back(file.last_write_time(error), file_size, file.path());
    }
  }
  std::ranges::sort(files, std::greater<>());
  uintmax_t total_size = 0;
  for (const auto& [last_use, file_size, path] : files) {
    total_size += file_size;
    if (total_size > byte_count) fs::remove(path, error);
  }
}

}  // namespace demitasse::pjrt
