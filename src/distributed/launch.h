// What a launcher tells its processes before MPI starts.
#pragma once

#include <optional>

namespace demitasse::mpi {

/// Some launchers give only the rank.
struct Launch {
  std::optional<int> size;
  std::optional<int> rank;
  /// Open MPI speaks that protocol, and MPICH seldom does.
  bool uses_pmix = false;

  bool is_alone() const { return size ? *size == 1 : !rank; }
  int min_size() const { return size.value_or(rank.value_or(0) + 1); }
};

Launch read_launch();

}  // namespace demitasse::mpi
