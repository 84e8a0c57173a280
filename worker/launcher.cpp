#include "worker/launcher.hpp"

#include <array>
#include <cstdlib>

namespace rankcast {
namespace {

struct LauncherVariables {
  const char* sign;  // not empty under this launcher
  const char* rank;
  const char* size;
};

/// The innermost first, since srun may start the others.
constexpr std::array<LauncherVariables, 4> kLaunchers{{
    {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"},  // schedulers also set RANK, for a whole pod
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"PMI_RANK", "PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},  // a batch script has SLURM_NTASKS, and is one process
}};

}  // namespace

LaunchedRank launched_rank() {
  for (const LauncherVariables& names : kLaunchers) {
    const char* sign = std::getenv(names.sign);
    const char* rank = std::getenv(names.rank);
    const char* size = std::getenv(names.size);
    if (sign != nullptr && *sign != '\0' && rank != nullptr && size != nullptr)
      return {std::atoi(rank), std::atoi(size)};
  }
  return {};
}

}  // namespace rankcast
