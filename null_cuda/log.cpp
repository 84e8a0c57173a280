#include "null_cuda/log.hpp"

#include <atomic>
#include <cstdlib>

namespace rankcast::null_cuda {

struct Entry {
  std::uint64_t kind, stream, subject, bytes;
};

/// c10::Device
struct TorchDevice {
  std::int8_t type, index;
};

struct Log {
  Entry* entries;
  std::size_t capacity;
  std::atomic<std::size_t> size;
  void (*tell_profiler)(void*, std::int64_t, std::size_t, std::size_t, TorchDevice);  // while one runs
};

ENTRY_POINT Log null_log;
Log null_log;

namespace {

constexpr std::int8_t kCudaDevice = 1, kMetaDevice = 14;
thread_local bool muted = false;

}  // namespace

int log(Kind kind, Handle stream, Handle subject, std::size_t bytes) {
  if (null_log.entries == nullptr || (muted && kind != Kind::allocate && kind != Kind::release)) return 0;
  const std::size_t index = null_log.size++;
  if (index >= null_log.capacity) std::abort();
  null_log.entries[index] = {static_cast<std::uint64_t>(kind), stream, subject, bytes};
  // PyTorch's profiler files this under the running operator, as an allocation whose size is the entry's number.
  // Joining the two by their clocks would misplace some launches.
  if (auto* tell = null_log.tell_profiler)
    tell(&null_log, static_cast<std::int64_t>(index + 1), 0, 0, {kMetaDevice, -1});
  return 0;
}

/// Keeps the dry run's own work on this thread out of the log.
ENTRY_POINT void null_mute(bool mute) { muted = mute; }

/// c10::reportMemoryUsageToProfiler, which the caching allocator calls for every block.
ENTRY_POINT void _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE(Handle address, std::int64_t bytes, std::size_t,
                                                                       std::size_t, TorchDevice device) {
  if (device.type == kCudaDevice) log(bytes > 0 ? Kind::allocate : Kind::release, 0, address);
}

}  // namespace rankcast::null_cuda
