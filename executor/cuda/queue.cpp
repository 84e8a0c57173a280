#include "executor/cuda/queue.hpp"

#include <stdexcept>
#include <utility>

#include <fmt/core.h>

namespace rankcast::cuda {
namespace {

int blas_size(Count size) {
  if (!std::in_range<int>(size)) throw std::invalid_argument(fmt::format("{} is too large a size for cuBLAS", size));
  return static_cast<int>(size);
}

cudaDataType blas_type(const kernels::Matrix& matrix) { return matrix.values.bf16 ? CUDA_R_16BF : CUDA_R_32F; }
cublasOperation_t blas_operation(const kernels::Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

}  // namespace

Queue::~Queue() {
  if (scratch_ != nullptr) cudaFreeAsync(scratch_, stream());
}

cublasHandle_t Queue::blas() {
  if (!blas_) {
    cublasHandle_t handle = nullptr;
    RANKCAST_CHECK(cublasCreate(&handle));
    blas_.reset(handle);
    RANKCAST_CHECK(cublasSetStream(handle, stream()));
  }
  return blas_.get();
}

// cuBLAS is column-major, so it sees each row-major matrix transposed. It is asked for c^T = b^T a^T. The calls and the
// math mode are PyTorch's (ATen/cuda/CUDABlas.cpp), so that cuBLAS picks the same kernels.
void Queue::multiply(const kernels::Gemm& gemm) {
  const kernels::Matrix &a = gemm.a, &b = gemm.b, &c = gemm.c;
  const int m = blas_size(gemm.m), n = blas_size(gemm.n), k = blas_size(gemm.k);
  const int lda = blas_size(a.row_stride), ldb = blas_size(b.row_stride), ldc = blas_size(c.row_stride);
  const float alpha = 1, beta = gemm.accumulate ? 1 : 0;
  if (gemm.batch == 1) {
    const cublasStatus_t status = cublasGemmEx(blas(), blas_operation(b), blas_operation(a), n, m, k,  //
                                               &alpha, b.values.data, blas_type(b), ldb,               //
                                               a.values.data, blas_type(a), lda,                       //
                                               &beta, c.values.data, blas_type(c), ldc,                //
                                               CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return check(status, {"cublasGemmEx", __FILE__, __LINE__});
  }
  const cublasStatus_t status =
      cublasGemmStridedBatchedEx(blas(), blas_operation(b), blas_operation(a), n, m, k,     //
                                 &alpha, b.values.data, blas_type(b), ldb, b.batch_stride,  //
                                 a.values.data, blas_type(a), lda, a.batch_stride,          //
                                 &beta, c.values.data, blas_type(c), ldc, c.batch_stride,   //
                                 blas_size(gemm.batch), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  check(status, {"cublasGemmStridedBatchedEx", __FILE__, __LINE__});
}

void* Queue::scratch(Bytes bytes) {
  if (bytes <= scratch_bytes_) return scratch_;
  scratch_bytes_ = 0;
  if (scratch_ != nullptr) RANKCAST_CHECK(cudaFreeAsync(std::exchange(scratch_, nullptr), stream()));
  RANKCAST_CHECK(cudaMallocFromPoolAsync(&scratch_, bytes, pool_, stream()));
  scratch_bytes_ = bytes;
  return scratch_;
}

}  // namespace rankcast::cuda
