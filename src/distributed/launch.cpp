#include "distributed/launch.h"

#include <cstdint>
#include <initializer_list>

#include "base/settings.h"

namespace demitasse::mpi {
namespace {

std::optional<int> first_setting(std::initializer_list<const char*> names, int least) {
  for (const char* name : names) {
    if (const auto value = integer_setting(name, least, INT32_MAX)) return value;
  }
  return std::nullopt;
}

}  // namespace

Launch read_launch() {
  // Those of MPICH and Intel MPI, of Open MPI, of MPICH through a port, of Cray's PALS, of PMIx.
  Launch launch = {
      .size = first_setting({"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"}, 1),
      .rank = first_setting(
          {"PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMI_ID", "PALS_RANKID", "PMIX_RANK"}, 0),
      .uses_pmix = first_setting({"PMIX_RANK", "OMPI_COMM_WORLD_RANK"}, 0).has_value()};
  // MPICH's launcher starts its proxies by srun, whose tasks are then not the ranks.
  if (!launch.size && !text_setting("PMI_ID")) {
    launch.size = first_setting({"SLURM_STEP_NUM_TASKS"}, 1);
  }
  return launch;
}

}  // namespace demitasse::mpi
