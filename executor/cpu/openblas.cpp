#include "executor/cpu/openblas.hpp"

#include <string_view>

#include <cblas.h>

#include "executor/kernels/cpu_device.hpp"

namespace rankcast {
namespace {

void multiply_fp32(const kernels::Gemm& p) {
  const auto narrow = [](Count size) { return static_cast<blasint>(size); };
  const auto floats = [](const kernels::Matrix& matrix) { return static_cast<float*>(matrix.values.data); };
  cblas_sgemm(CblasRowMajor, p.a.transposed ? CblasTrans : CblasNoTrans, p.b.transposed ? CblasTrans : CblasNoTrans,
              narrow(p.m), narrow(p.n), narrow(p.k), 1, floats(p.a), narrow(p.a.row_stride), floats(p.b),
              narrow(p.b.row_stride), p.accumulate ? 1 : 0, floats(p.c), narrow(p.c.row_stride));
}

}  // namespace

HostMatmul openblas_matmul() {
  // Matmuls are split among the kernels' own threads: two pools would each spin while the other works.
  openblas_set_num_threads(1);
  return multiply_fp32;
}

std::string describe_blas() { return openblas_get_config(); }

std::vector<std::string> blas_warnings() {
  if (!kernels::has_avx2() || std::string_view(openblas_get_corename()) != "Prescott") return {};
  return {
      "OpenBLAS is using its oldest kernels, which are several times slower, on a processor that has AVX2. Install a "
      "newer OpenBLAS, or set OPENBLAS_CORETYPE=Haswell"};
}

}  // namespace rankcast
