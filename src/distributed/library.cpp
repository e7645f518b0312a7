#include "distributed/library.h"

#include <vector>

#include "base/message.h"
#include "base/settings.h"
#include "distributed/bindings.h"
#include "platform/libraries.h"

namespace demitasse::mpi {
namespace {

/// The likeliest to suit the launcher first. mpi4py's wheels lack the standard ABI, so it is last.
std::vector<std::string> file_names(const Launch& launch) {
  std::vector<std::string> names = {library_file("mpi", 12), library_file("mpich", 12),
                                    library_file("mpi_cray", 12), library_file("mpi_abi", 1)};
  names.insert(launch.uses_pmix ? names.begin() : names.end(), library_file("mpi", 40));
  return names;
}

bool has_started(SharedLibrary opened) {
  const auto ask = opened.find<int (*)(int*)>("MPI_Initialized");
  int started = 0;
  return ask != nullptr && ask(&started) == 0 && started != 0;
}

/// A process can join its job only once, so a library that is running already must be shared.
std::unique_ptr<Library> running_library(const Launch& launch) {
  for (const std::string& name : file_names(launch)) {
    const auto opened = SharedLibrary::if_loaded(name);
    if (opened && has_started(*opened)) return bind_library(*opened, name);
  }
  return nullptr;
}

std::vector<std::string> candidates(const Launch& launch) {
  if (const auto path = text_setting("DEMITASSE_MPI_LIBRARY")) return {*path};
  std::vector<std::string> loaded, paths;
  for (const std::string& name : file_names(launch)) {
    if (SharedLibrary::if_loaded(name)) loaded.push_back(name);
    if (const auto installed = find_installed({"lib/" + name})) paths.push_back(*installed);
    paths.push_back(name);
  }
  paths.insert(paths.begin(), loaded.begin(), loaded.end());
  return paths;
}

}  // namespace

std::unique_ptr<Library> load_library(const Launch& launch) {
  if (auto library = running_library(launch)) return library;
  std::string reasons;
  for (const std::string& path : candidates(launch)) {
    try {
      // The components that MPI loads look for its symbols, and so does mpi4py.
      return bind_library(SharedLibrary(path, SharedLibrary::Symbols::kShared), path);
    } catch (const Error& error) {
      reasons += concat("\n  ", error.what());
    }
  }
  throw ValueError(
      concat("A launcher started this process, but MPI cannot be loaded. Run pip install "
             "\"demitasse[mpi]\", or set DEMITASSE_MPI_LIBRARY to the launcher's own library.",
             reasons));
}

}  // namespace demitasse::mpi
