// What the GPU and its driver say of themselves.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include <dlfcn.h>

#include "null_cuda/api.hpp"

namespace rankcast::null_cuda {

Gpu null_gpu;

namespace {

constexpr int kCudaVersion = 13000;
constexpr std::size_t kPropertiesBytes = 1008;  // of cudaDeviceProp, which begins with the name

std::atomic<Handle> last_handle = 0x1000;
thread_local int current_device = 0;

/// A member of cudaDeviceProp by its offset, and the cudaDeviceAttr that asks for the same. Both are little-endian.
struct Property {
  std::size_t offset;
  int attribute;
  std::int64_t value;
  std::size_t bytes = sizeof(int);
};

auto properties() {
  const std::int64_t shared = (null_gpu.major >= 9 ? 228 : null_gpu.minor == 0 ? 164 : 100) * std::int64_t{1024};
  return std::to_array<Property>({
      {288, 0, null_gpu.memory_bytes, 8},   // totalGlobalMem
      {296, 8, 49152, 8},                   // sharedMemPerBlock
      {304, 12, 65536},                     // regsPerBlock
      {308, 10, 32},                        // warpSize
      {320, 1, 1024},                       // maxThreadsPerBlock
      {324, 2, 1024},                       // maxThreadsDim
      {328, 3, 1024},                       //
      {332, 4, 64},                         //
      {336, 5, INT32_MAX},                  // maxGridSize
      {340, 6, 65535},                      //
      {344, 7, 65535},                      //
      {352, 9, 65536, 8},                   // totalConstMem
      {360, 75, null_gpu.major},            // major
      {364, 76, null_gpu.minor},            // minor
      {384, 16, null_gpu.multiprocessors},  // multiProcessorCount
      {588, 41, 1},                         // unifiedAddressing
      {596, 38, null_gpu.cache_bytes},      // l2CacheSize
      {604, 39, 2048},                      // maxThreadsPerMultiProcessor
      {624, 81, shared, 8},                 // sharedMemPerMultiprocessor
      {632, 82, 65536},                     // regsPerMultiprocessor
      {672, 97, shared - 1024, 8},          // sharedMemPerBlockOptin
      {688, 106, 32},                       // maxBlocksPerMultiProcessor
  });
}

int answer(int* result, std::int64_t value) {
  *result = static_cast<int>(value);
  return 0;
}

int succeed() { return 0; }

}  // namespace

int make_handle(Handle* handle) {
  *handle = last_handle += 16;  // PyTorch tells streams apart by their low bits
  return 0;
}

ENTRY_POINT int cudaGetDeviceProperties(char* result) {
  std::memset(result, 0, kPropertiesBytes);
  std::memcpy(result, null_gpu.name, sizeof null_gpu.name);
  for (const Property& property : properties()) std::memcpy(result + property.offset, &property.value, property.bytes);
  return 0;
}
ENTRY_POINT int cudaDeviceGetAttribute(int* result, int attribute) {
  const auto known = properties();
  const auto* found = std::ranges::find(known, attribute, &Property::attribute);
  return answer(result, found != known.end() ? found->value : 0);
}
ENTRY_POINT int cuDeviceGetAttribute(int* result, int attribute) { return cudaDeviceGetAttribute(result, attribute); }

ENTRY_POINT int cudaGetDeviceCount(int* count) { return answer(count, null_gpu.count); }
ENTRY_POINT int cudaGetDevice(int* device) { return answer(device, current_device); }
ENTRY_POINT int cudaSetDevice(int device) { return answer(&current_device, device); }
ENTRY_POINT int cudaDeviceCanAccessPeer(int* can) { return answer(can, 0); }
ENTRY_POINT int cudaDriverGetVersion(int* version) { return answer(version, kCudaVersion); }
ENTRY_POINT int cudaRuntimeGetVersion(int* version) { return answer(version, kCudaVersion); }
ENTRY_POINT int cuDriverGetVersion(int* version) { return answer(version, kCudaVersion); }
ENTRY_POINT int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return answer(greatest, -5);
}
ENTRY_POINT const char* cudaGetErrorString() { return "the null GPU of rankcast dry-run cannot do this"; }
ENTRY_POINT const char* cudaGetErrorName() { return cudaGetErrorString(); }
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)

/// The beginning of cudaFuncAttributes.
struct KernelAttributes {
  std::size_t shared_bytes, constant_bytes, local_bytes;
  int most_threads, registers, ptx_version, binary_version;
};
ENTRY_POINT int cudaFuncGetAttributes(KernelAttributes* attributes) {
  const auto version = static_cast<int>(10 * null_gpu.major + null_gpu.minor);
  *attributes = {0, 0, 0, 1024, 32, version, version};
  return 0;
}
ENTRY_POINT int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return answer(blocks, 2); }
ENTRY_POINT int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) { return answer(blocks, 2); }

ENTRY_POINT int cuDevicePrimaryCtxGetState(int /*device*/, int* flags, int* active) {
  *flags = 0;
  return answer(active, 1);
}
ENTRY_POINT int cuCtxGetCurrent(const void** context) {
  *context = &null_gpu;
  return 0;
}
ENTRY_POINT int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                                 std::uint64_t /*flags*/, int* status) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found != nullptr ? found : reinterpret_cast<void*>(&succeed);
  return status != nullptr ? answer(status, 0) : 0;
}

}  // namespace rankcast::null_cuda
