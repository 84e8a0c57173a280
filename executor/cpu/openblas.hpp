#pragma once

#include <string>
#include <vector>

#include "executor/kernels/host.hpp"

namespace rankcast {

HostMatmul openblas_matmul();

/// "OpenBLAS 0.3.21 ... Zen ...": its version, and the processor that it chose its kernels for.
std::string describe_blas();
/// On a processor newer than itself, OpenBLAS falls back to kernels from 2004. Then this says what to do.
std::vector<std::string> blas_warnings();

}  // namespace rankcast
