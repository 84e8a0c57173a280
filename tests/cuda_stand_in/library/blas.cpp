// cuBLAS's batched matmul, column-major, from its reference page.
#include <algorithm>
#include <vector>

#include <cublas_v2.h>
#include <fmt/core.h>

#include "executor/kernels/device.hpp"
#include "library/device.hpp"

using namespace rankcast;
using stand_in::device;
using stand_in::require;

struct cublasContext {
  cudaStream_t stream = nullptr;
};

namespace {

cublasStatus_t blas_call(const std::function<void()>& call) {
  return device().guard(call) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

/// op(X) of a batch of column-major matrices, with `rows` and `columns` after the operation.
struct BlasOperand {
  const char* name;
  const void* data;
  cudaDataType type;
  cublasOperation_t operation;
  Count rows, columns, leading, stride;

  [[nodiscard]] kernels::Floats floats() const { return {const_cast<void*>(data), type == CUDA_R_16BF}; }
  [[nodiscard]] Count index(Count item, Count row, Count column) const {
    return item * stride + (operation == CUBLAS_OP_N ? row + column * leading : column + row * leading);
  }

  void check_shape() const {
    require(leading >= std::max<Count>(1, operation == CUBLAS_OP_N ? rows : columns),
            fmt::format("the leading dimension of {} is less than its rows", name));
  }
  void check_memory(Count batch) const {
    const Bytes size = type == CUDA_R_16BF ? 2 : 4;
    require(reinterpret_cast<std::uintptr_t>(data) % size == 0, fmt::format("{} is misaligned", name));
    device().memory.require_live(data, (index(batch - 1, rows - 1, columns - 1) + 1) * size, name);
  }

  /// Column-major without gaps.
  [[nodiscard]] std::vector<float> dense(Count item) const {
    std::vector<float> values(rows * columns);
    for (Count column = 0; column < columns; ++column) {
      for (Count row = 0; row < rows; ++row) values[row + column * rows] = floats().get(index(item, row, column));
    }
    return values;
  }
};

void blas_matmul(const BlasOperand& a, const BlasOperand& b, const BlasOperand& c, float alpha, float beta,
                 Count batch) {
  for (const BlasOperand* operand : {&a, &b, &c}) operand->check_memory(batch);
  std::vector<bool> written(c.index(batch - 1, c.rows - 1, c.columns - 1) + 1);
  for (Count item = 0; item < batch; ++item) {
    const std::vector<float> left = a.dense(item), right = b.dense(item);
    for (Count j = 0; j < c.columns; ++j) {
      std::vector<float> sums(c.rows);
      for (Count l = 0; l < b.rows; ++l) {
        for (Count i = 0; i < c.rows; ++i) sums[i] += left[i + l * c.rows] * right[l + j * b.rows];
      }
      for (Count i = 0; i < c.rows; ++i) {
        const Count at = c.index(item, i, j);
        require(!written[at], "the matrices of C overlap");
        written[at] = true;
        c.floats().set(at, alpha * sums[i] + (beta == 0 ? 0 : beta * c.floats().get(at)));
      }
    }
  }
}

}  // namespace

const char* cublasGetStatusString(cublasStatus_t) { return device().violation().c_str(); }

cublasStatus_t cublasGetProperty(libraryPropertyType, int* value) {
  return blas_call([&] { *value = 0; });
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return blas_call([&] { *handle = new cublasContext; });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return blas_call([] { device().finish_all(); });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return blas_call([&] { handle->stream = stream; });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                          int m, int n, int k, const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long stride_a, const void* b, cudaDataType b_type, int ldb,
                                          long long stride_b, const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long stride_c, int batch, cublasComputeType_t compute,
                                          cublasGemmAlgo_t) {
  return blas_call([&] {
    require(m > 0 && n > 0 && k > 0 && batch > 0, "a product's sizes must be positive");
    require(compute == CUBLAS_COMPUTE_32F && a_type == b_type && (a_type == CUDA_R_32F || a_type == CUDA_R_16BF) &&
                (c_type == a_type || c_type == CUDA_R_32F),
            "cuBLAS has no product of these types");
    require(!device().memory.contains(alpha) && !device().memory.contains(beta), "alpha and beta must be on the host");
    require(c != a && c != b, "C must not be A or B");
    const BlasOperand left{"A", a, a_type, transa, m, k, lda, stride_a},
        right{"B", b, b_type, transb, k, n, ldb, stride_b};
    const BlasOperand result{"C", c, c_type, CUBLAS_OP_N, m, n, ldc, stride_c};
    for (const BlasOperand* operand : {&left, &right, &result}) operand->check_shape();
    device().enqueue(handle->stream,
                     [=, scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta)] {
                       blas_matmul(left, right, result, scale, keep, batch);
                     });
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                            int k, const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                                    c, c_type, ldc, 0, 1, compute, algorithm);
}
