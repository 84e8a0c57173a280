// Where the CUDA worker finds NVIDIA's libraries, which rankcast does not carry.
#pragma once

#include <string>

namespace rankcast {

/// The user's LD_LIBRARY_PATH, then the libraries that came with their PyTorch, then those of the CUDA toolkit.
std::string cuda_library_path();

/// Names the library and the remedy if `log` has the loader's complaint about a missing one. Otherwise empty.
std::string explain_missing_library(const std::string& log);

}  // namespace rankcast
