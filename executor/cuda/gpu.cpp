#include "executor/cuda/gpu.hpp"

#include <stdexcept>

#include <fmt/core.h>

#include "base/error.hpp"
#include "executor/cuda/status.hpp"

namespace rankcast::cuda {
namespace {

[[noreturn]] void refuse(const std::string& reason) {
  throw std::runtime_error(
      fmt::format("the CUDA backend cannot run here: {}. The CPU backend can: use --backend cpu", reason));
}

std::string cuda_version(int number) { return fmt::format("{}.{}", number / 1000, number % 1000 / 10); }
std::string library_version(int number) {
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

cudaDeviceProp properties_of(int device) {
  cudaDeviceProp properties{};
  RANKCAST_CHECK(cudaGetDeviceProperties(&properties, device));
  return properties;
}

}  // namespace

int select_gpu(const Job& job) {
  int driver = 0, count = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) refuse("no NVIDIA driver is installed");
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    if (status == cudaErrorNoDevice) refuse("the driver shows no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
    refuse(fmt::format("{} (the driver has CUDA {}, this build {})", cudaGetErrorString(status), cuda_version(driver),
                       cuda_version(CUDART_VERSION)));
  }
  // Between ranks that see only their own GPU, NCCL fails or goes through the host, which would be timed as NVLink.
  if (job.local_size() > count) {
    throw InputError({.problem = fmt::format("each of this machine's {} ranks must see all their GPUs, and one sees {}",
                                             job.local_size(), count),
                      .remedy = "Start one rank for each GPU, and do not bind GPUs to tasks: under Slurm, use "
                                "--gpus-per-node and --gpu-bind=none in place of --gpus-per-task"});
  }
  const int device = job.local_rank();
  const cudaDeviceProp properties = properties_of(device);
  if (properties.major < 8) {
    refuse(fmt::format("{} has compute capability {}.{}, and 8.0 is needed", properties.name, properties.major,
                       properties.minor));
  }
  RANKCAST_CHECK(cudaSetDevice(device));
  return device;
}

Value describe_gpu(int device) {
  const cudaDeviceProp properties = properties_of(device);
  int driver = 0, runtime = 0, nccl = 0, blas_major = 0, blas_minor = 0;
  RANKCAST_CHECK(cudaDriverGetVersion(&driver));
  RANKCAST_CHECK(cudaRuntimeGetVersion(&runtime));
  RANKCAST_CHECK(ncclGetVersion(&nccl));
  RANKCAST_CHECK(cublasGetProperty(MAJOR_VERSION, &blas_major));
  RANKCAST_CHECK(cublasGetProperty(MINOR_VERSION, &blas_minor));
  return Value::object({{"backend", "cuda"},
                        {"device", std::string(properties.name)},
                        {"compute_capability", fmt::format("{}.{}", properties.major, properties.minor)},
                        {"multiprocessors", properties.multiProcessorCount},
                        {"memory_bytes", properties.totalGlobalMem},
                        {"cache_bytes", properties.l2CacheSize},
                        {"libraries", Value::object({{"CUDA driver", cuda_version(driver)},
                                                     {"CUDA runtime", cuda_version(runtime)},
                                                     {"cuBLAS", fmt::format("{}.{}", blas_major, blas_minor)},
                                                     {"NCCL", library_version(nccl)}})}});
}

}  // namespace rankcast::cuda
