#pragma once

#include "executor/cuda/handles.hpp"
#include "executor/kernels/device.hpp"
#include "executor/launch.hpp"

namespace rankcast::cuda {

/// A CUDA stream, with the cuBLAS handle and the scratch memory that only it uses.
class Queue {
 public:
  Queue(cudaMemPool_t pool, int priority) : pool_(pool), stream_(make_stream(priority)) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  void multiply(const kernels::Gemm& gemm);
  /// Valid for this stream's work until the next call.
  void* scratch(Bytes bytes);

 private:
  cublasHandle_t blas();

  cudaMemPool_t pool_;
  OwnedStream stream_;
  Owner<cublasHandle_t, cublasDestroy> blas_;
  void* scratch_ = nullptr;
  Bytes scratch_bytes_ = 0;
};

/// Queues one of the shared kernels (kernels.cu).
void launch_kernel(Queue& queue, const Launch& launch);

}  // namespace rankcast::cuda
