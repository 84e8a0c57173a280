// The part of the CUDA runtime that the backend uses.
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "library/device.hpp"

using namespace rankcast;
using stand_in::device;
using stand_in::DeviceMemory;
using stand_in::require;

struct CUevent_st {
  bool timed = false;
  stand_in::Point point;
  bool asked = false;
};

struct CUmemPoolHandle_st {};

namespace {

constexpr int kDeviceCount = 8;

cudaError_t runtime_call(const std::function<void()>& call) {
  return device().guard(call) ? cudaSuccess : cudaErrorLaunchFailure;
}

bool is_page_locked(const void* address, std::size_t bytes = 1) {
  const auto* first = static_cast<const std::byte*>(address);
  auto block = device().page_locked.upper_bound(first);
  if (block == device().page_locked.begin()) return false;
  --block;
  return first + bytes <= block->first + block->second;
}

bool is_reached(const CUevent_st& event) {
  return event.point.stream != nullptr && event.point.stream->done >= event.point.position;
}

void check_direction(cudaMemcpyKind kind, bool from_device, bool to_device) {
  const bool says_from = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const bool says_to = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  require(kind == cudaMemcpyDefault || (says_from == from_device && says_to == to_device),
          "a copy's kind does not match its pointers");
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : device().violation().c_str();
}

cudaError_t cudaDriverGetVersion(int* version) {
  return runtime_call([&] { *version = CUDART_VERSION; });
}
cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return runtime_call(
      [&] { *count = visible != nullptr ? static_cast<int>(split(visible, ',').size()) : kDeviceCount; });
}

cudaError_t cudaSetDevice(int number) {
  return runtime_call([&] { require(number >= 0 && number < kDeviceCount, "there is no such device"); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int number) {
  *properties = {.name = "stand-in (not a GPU)"};
  properties->major = 8;
  properties->multiProcessorCount = 1;
  properties->totalGlobalMem = DeviceMemory::kCapacity;
  properties->l2CacheSize = 64 * kKiB;
  return cudaSetDevice(number);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return runtime_call([&] { *stream = device().create_stream(); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] {
    device().try_to_reach(device().end_of(stream));
    stream->destroyed = true;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&] { device().reach(device().end_of(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return runtime_call([&] { device().enqueue(stream, [] {}, event->point); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return runtime_call([&] {
    device().enqueue(stream, [=] {
      device().memory.set_mapped(false);
      device().in_host_function = true;
      function(argument);
      device().in_host_function = false;
      device().memory.set_mapped(true);
    });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call([&] { *event = new CUevent_st{(flags & cudaEventDisableTiming) == 0}; });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return runtime_call([] {});
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&] { *event = {event->timed, device().end_of(stream)}; });
}

/// The first query of an event moves nothing, so code that assumes the answer is found out.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  bool reached = is_reached(*event);
  const cudaError_t status = runtime_call([&] {
    if (std::exchange(event->asked, true)) reached = device().try_to_reach(event->point);
  });
  return status != cudaSuccess || reached ? status : cudaErrorNotReady;
}

/// Always a millisecond: nothing here may pass for a measurement.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t from, cudaEvent_t to) {
  return runtime_call([&] {
    require(from->timed && to->timed, "an event without timing has no elapsed time");
    require(is_reached(*from) && is_reached(*to), "an event that is not reached has no elapsed time");
    *milliseconds = 1;
  });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return runtime_call([&] {
    require(
        properties->allocType == cudaMemAllocationTypePinned && properties->location.type == cudaMemLocationTypeDevice,
        "a pool of device memory must be pinned and on a device");
    *pool = new CUmemPoolHandle_st;
  });
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  delete pool;
  return runtime_call([] {});
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr attribute, void*) {
  return runtime_call(
      [&] { require(attribute == cudaMemPoolAttrReleaseThreshold, "that attribute is not stood in for"); });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr attribute, void* value) {
  const DeviceMemory& memory = device().memory;  // the pool keeps all that it ever reserved
  return runtime_call([&] {
    *static_cast<std::uint64_t*>(value) = attribute == cudaMemPoolAttrUsedMemCurrent ? memory.used : memory.peak;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return runtime_call([&] {
    *total = DeviceMemory::kCapacity;
    *free = DeviceMemory::kCapacity - device().memory.peak;
  });
}

cudaError_t cudaMallocFromPoolAsync(void** address, std::size_t bytes, cudaMemPool_t, cudaStream_t stream) {
  const cudaError_t status = runtime_call([&] {
    *address = device().memory.reserve(static_cast<Bytes>(bytes));
    if (*address != nullptr) device().enqueue(stream, [reserved = *address] { device().memory.make_live(reserved); });
  });
  return status == cudaSuccess && *address == nullptr ? cudaErrorMemoryAllocation : status;
}

/// The one thing that is done as early as it may be.
cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return runtime_call([&] {
    if (device().end_of(stream).stream->pending.empty()) return device().memory.release(address);
    device().enqueue(stream, [=] { device().memory.release(address); });
  });
}

cudaError_t cudaHostRegister(void* address, std::size_t bytes, unsigned) {
  return runtime_call([&] {
    require(!is_page_locked(address) && !is_page_locked(static_cast<std::byte*>(address) + bytes - 1),
            "that memory is already page-locked");
    device().page_locked[static_cast<std::byte*>(address)] = static_cast<Bytes>(bytes);
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return runtime_call([&] {
    device().finish_all();
    require(device().page_locked.erase(static_cast<std::byte*>(address)) == 1, "that memory is not page-locked");
  });
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned) {
  *address = std::aligned_alloc(4096, round_up(static_cast<Bytes>(bytes), 4096));
  return cudaHostRegister(*address, bytes, 0);
}

cudaError_t cudaFreeHost(void* address) {
  const cudaError_t status = cudaHostUnregister(address);
  std::free(address);
  return status;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return runtime_call([&] {
    *attributes = {is_page_locked(address) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered};
    if (device().memory.contains(address)) attributes->type = cudaMemoryTypeDevice;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call([&] {
    const bool from_device = device().memory.contains(from), to_device = device().memory.contains(to);
    const auto* source = static_cast<const std::byte*>(from);
    check_direction(kind, from_device, to_device);
    require(source + bytes <= to || static_cast<std::byte*>(to) + bytes <= source, "a copy's ranges overlap");
    for (const void* end : {from, static_cast<const void*>(to)}) {
      require(is_page_locked(end) == is_page_locked(end, bytes), "a copy runs past its page-locked memory");
    }
    // Pageable memory is staged during the call, whatever the stream has yet to write there.
    std::vector<std::byte> staged;
    if (!from_device && !is_page_locked(from)) staged.assign(source, source + bytes);
    device().enqueue(stream, [=, staged = std::move(staged)] {
      if (from_device) device().memory.require_live(from, static_cast<Bytes>(bytes), "a copy's source");
      if (to_device) device().memory.require_live(to, static_cast<Bytes>(bytes), "a copy's target");
      std::memcpy(to, staged.empty() ? source : staged.data(), bytes);
    });
  });
}
