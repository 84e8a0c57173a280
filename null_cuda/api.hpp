// A CUDA 13 runtime, driver and cuBLAS that launch nothing, so that PyTorch's host code runs without a GPU.
//
// An entry point declares its parameters only as far as the last that it reads, which the C calling conventions allow.
// Handles are numbers. python/rankcast_dry/null_gpu/runtime.py is the other side of the functions named null_*.
#pragma once

#include <cstddef>
#include <cstdint>

#define ENTRY_POINT extern "C" __attribute__((visibility("default")))

/// An entry point that has nothing to do.
#define SUCCEEDS(name) \
  ENTRY_POINT int name() { return 0; }

namespace rankcast::null_cuda {

using Handle = std::uintptr_t;

/// What the GPU says of itself.
struct Gpu {
  std::int64_t count, major, minor, multiprocessors, memory_bytes, cache_bytes;
  std::int64_t runs_out;  // whether allocations beyond memory_bytes fail
  char name[256];
};

ENTRY_POINT Gpu null_gpu;

/// Stores a new handle.
int make_handle(Handle* handle);

}  // namespace rankcast::null_cuda
