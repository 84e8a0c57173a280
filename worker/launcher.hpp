// What mpirun, srun or torchrun has told this process, read without MPI.
#pragma once

#include "program/ids.hpp"

namespace rankcast {

struct LaunchedRank {
  Rank rank = 0;
  Rank size = 1;
};

/// Rank 0 of 1 outside a launcher.
LaunchedRank launched_rank();

}  // namespace rankcast
