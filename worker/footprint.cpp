#include "worker/footprint.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include <sys/statvfs.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/system_figures.hpp"

namespace rankcast {

Footprint footprint_of(const Program& program) {
  std::array<Bytes, kTierCount> live{};
  std::array<Bytes, kTierCount> peaks{};
  for (const Phase phase : {Phase::load, Phase::start, Phase::first_step, Phase::steady_step}) {
    for (const Call& call : program.calls(phase)) {
      for (const Op& op : program.blocks[call.block].ops) {
        if (op.kind != OpKind::allocate && op.kind != OpKind::release) continue;
        const Buffer& buffer = program.buffers[op.subject];
        const auto tier = static_cast<std::size_t>(buffer.tier);
        live[tier] += (op.kind == OpKind::allocate ? 1 : -1) * program.expected(buffer.bytes);
        peaks[tier] = std::max(peaks[tier], live[tier]);
      }
    }
  }
  const auto [device, pageable, pinned, locked, nvme] = peaks;
  return {device, pageable + pinned + locked, nvme};
}

Bytes available_host_bytes() {
  const auto in_kib = system_figure("/proc/meminfo", "MemAvailable:");
  Bytes available = in_kib ? *in_kib * kKiB : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (const auto limit = system_figure("/sys/fs/cgroup/memory.max")) {
    available = std::min(available, *limit - system_figure("/sys/fs/cgroup/memory.stat", "anon").value_or(0));
  }
  if (const auto limit = system_figure("/sys/fs/cgroup/memory/memory.limit_in_bytes")) {
    available = std::min(available, *limit - system_figure("/sys/fs/cgroup/memory/memory.stat", "rss").value_or(0));
  }
  return available;
}

Bytes available_disk_bytes(const std::string& folder) {
  struct statvfs volume{};
  if (statvfs(folder.c_str(), &volume) != 0) {
    throw InputError({.key = "nvme_path",
                      .value = folder,
                      .problem = std::strerror(errno),
                      .remedy = "Name a folder on the drive to offload to, with --nvme-path"});
  }
  return static_cast<Bytes>(volume.f_bavail * volume.f_frsize);
}

std::optional<Shortage> find_shortage(const Footprint& needed, const Footprint& available) {
  if (needed.device > available.device) return Shortage{"device memory", needed.device, available.device};
  if (needed.host > available.host) return Shortage{"host memory", needed.host, available.host};
  if (needed.nvme > available.nvme) return Shortage{"NVMe space", needed.nvme, available.nvme};
  return std::nullopt;
}

Value to_value(const Shortage& shortage) {
  return Value::object(
      {{"memory", shortage.memory}, {"needed_bytes", shortage.needed}, {"available_bytes", shortage.available}});
}

Shortage shortage_from(const Value& value) {
  return {value.at("memory").as_text(), value.at("needed_bytes").as_integer(),
          value.at("available_bytes").as_integer()};
}

}  // namespace rankcast
