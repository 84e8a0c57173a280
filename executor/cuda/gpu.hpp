#pragma once

#include "base/value.hpp"
#include "executor/job.hpp"

namespace rankcast::cuda {

/// Makes this rank's GPU the current device and returns its number. Throws where there is none, saying what to do.
int select_gpu(const Job& job);

/// The hardware and the libraries' versions, for Backend::describe.
Value describe_gpu(int device);

}  // namespace rankcast::cuda
