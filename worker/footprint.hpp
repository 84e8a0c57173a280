// Whether a program's tensors fit the machine that is about to run it.
#pragma once

#include <optional>
#include <string>

#include "base/value.hpp"
#include "program/program.hpp"

namespace rankcast {

struct Footprint {
  Bytes device = 0, host = 0, nvme = 0;
};

/// The sum of each tier's peak, from loading to the steady step, with run-time sizes as the program expects them.
Footprint footprint_of(const Program& program);

/// Memory that this process could still get: what Linux calls available, or less where a control group says so.
Bytes available_host_bytes();
/// Of the file system that holds `folder`. Throws InputError, naming nvme_path, where there is no such folder.
Bytes available_disk_bytes(const std::string& folder);

struct Shortage {
  std::string memory;  // "device memory", "host memory" or "NVMe space"
  Bytes needed = 0, available = 0;
};

std::optional<Shortage> find_shortage(const Footprint& needed, const Footprint& available);
Value to_value(const Shortage& shortage);
Shortage shortage_from(const Value& value);

}  // namespace rankcast
