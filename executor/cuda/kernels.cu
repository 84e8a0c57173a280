// The GPU's Device (executor/kernels/device.hpp): the only file that nvcc compiles. It uses no <<<>>> syntax, so that
// the tests can compile it for the host.
#include <stdexcept>

#include "executor/cuda/block.cuh"
#include "executor/cuda/queue.hpp"
#include "executor/kernels/run_kernel.hpp"

namespace rankcast::cuda {

__device__ inline Count thread_in_grid() { return Count{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class Body>
__global__ void __launch_bounds__(kBlockThreads) scalars_kernel(Count count, Body body) {
  if (thread_in_grid() < count) body(thread_in_grid());
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads) packs_kernel(Count rows, Count width, Body body) {
  const Count pack = thread_in_grid(), per_row = (width + kLanes - 1) / kLanes;
  if (pack >= rows * per_row) return;
  const Count row = rows == 1 ? 0 : pack / per_row;
  body(row, lanes_at((pack - row * per_row) * kLanes, width));
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads) rows_kernel(Body body) {
  body(BlockTeam{}, Count{blockIdx.x});
}

class GpuDevice {
 public:
  /// 128 MiB of scores make each matmul of a tile long beside its launch.
  static constexpr kernels::Tuning kTuning{
      .attention_queries = 512, .attention_scores = 1 << 25, .scanning_threads = 1024};

  explicit GpuDevice(Queue& queue) : queue_(queue) {}

  template <class Body>
  void scalars(Count count, Body body) {
    launch(scalars_kernel<Body>, ceil_div(count, kBlockThreads), kBlockThreads, count, body);
  }

  template <class Body>
  void packs(Count rows, Count width, Body body) {
    launch(packs_kernel<Body>, ceil_div(rows * ceil_div(width, kLanes), kBlockThreads), kBlockThreads, rows, width,
           body);
  }

  template <class Body>
  void rows(Count count, Count width, Body body) {
    constexpr Count kPacksPerThread = 2;
    const Count warps = kernels::larger<Count>(ceil_div(width, kPacksPerThread * kLanes * kWarpThreads), 1);
    launch(rows_kernel<Body>, count, kernels::smaller<Count>(warps * kWarpThreads, kBlockThreads), body);
  }

  void multiply(const kernels::Gemm& gemm) { queue_.multiply(gemm); }
  void* scratch(Bytes bytes) { return queue_.scratch(bytes); }

 private:
  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), Count blocks, Count threads, Parameters... arguments) {
    if (blocks == 0) return;  // CUDA refuses an empty grid
    if (blocks > INT32_MAX) throw std::invalid_argument("a kernel needs more blocks than a grid can have");
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(blocks));
    config.blockDim = dim3(static_cast<unsigned>(threads));
    config.stream = queue_.stream();
    RANKCAST_CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

  Queue& queue_;
};

void launch_kernel(Queue& queue, const Launch& launch) {
  GpuDevice device(queue);
  kernels::run_kernel(device, launch);
}

}  // namespace rankcast::cuda
