// What streams and tiers mean for the order of operations.
#pragma once

#include <cstddef>

#include "program/program.hpp"

namespace rankcast {

constexpr std::size_t index_of(Stream stream) { return static_cast<std::size_t>(stream); }

/// The streams that OpKind::synchronize waits for. File I/O is not among them.
constexpr bool is_device_stream(Stream stream) {
  return stream != Stream::host && stream != Stream::disk_read && stream != Stream::disk_write;
}

constexpr bool is_host_memory(Tier tier) { return tier != Tier::device && tier != Tier::nvme; }

/// The driver stages a copy between the device and pageable memory, and the host thread waits for it.
inline bool is_pageable_transfer(const Program& program, const Op& op) {
  if (op.kind != OpKind::transfer) return false;
  const auto operands = program.operands_of(op);
  const Tier from = program.buffers[operands[0].buffer].tier;
  const Tier to = program.buffers[operands[1].buffer].tier;
  return (from == Tier::pageable && to == Tier::device) || (from == Tier::device && to == Tier::pageable);
}

}  // namespace rankcast
