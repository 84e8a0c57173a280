// What the host asked of the GPU, in order, from all threads.
#pragma once

#include "null_cuda/api.hpp"

namespace rankcast::null_cuda {

/// With the meaning of `subject` and `bytes`.
enum class Kind : std::uint8_t {
  launch,
  fill,               // bytes
  copy,               // the places it goes from and to, as 4 * from + to; bytes
  record,             // event
  wait,               // event
  await_stream,       //
  await_event,        // event
  await_device,       //
  allocate,           // address, from PyTorch's caching allocator
  allocate_pageable,  // address; bytes
  allocate_locked,    // address; bytes
  lock,               // address
  release,            // address
  begin_capture,      // graph
  end_capture,        // graph
  replay,             // graph
};

/// Returns success.
int log(Kind kind, Handle stream = 0, Handle subject = 0, std::size_t bytes = 0);

}  // namespace rankcast::null_cuda
