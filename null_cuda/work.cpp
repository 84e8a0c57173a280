// Streams, events, kernels, graphs and cuBLAS. All work is complete as soon as it is queued.
#include <atomic>

#include "null_cuda/log.hpp"

#define MAKES_HANDLE(name) \
  ENTRY_POINT int name(Handle* handle) { return make_handle(handle); }
#define LAUNCHES_BLAS(name) \
  ENTRY_POINT int name() { return log(Kind::launch, blas_stream); }

namespace rankcast::null_cuda {

/// dim3
struct Extents {
  unsigned x, y, z;
};

/// The beginning of cudaLaunchConfig_t.
struct LaunchConfig {
  Extents grid, block;
  std::size_t shared_bytes;
  Handle stream;
};

namespace {

thread_local Handle configured_stream = 0;
thread_local Handle blas_stream = 0;
std::atomic<Handle> captured_graph = 0;  // during a capture, every stream counts as captured

}  // namespace

MAKES_HANDLE(cudaStreamCreate)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreate)
MAKES_HANDLE(cudaEventCreateWithFlags)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)

ENTRY_POINT int cudaStreamGetPriority(Handle /*stream*/, int* priority) { return *priority = 0; }
ENTRY_POINT int cudaEventElapsedTime(float* milliseconds) {
  *milliseconds = 1;
  return 0;
}
ENTRY_POINT int cudaEventRecord(Handle event, Handle stream) { return log(Kind::record, stream, event); }
ENTRY_POINT int cudaEventRecordWithFlags(Handle event, Handle stream) { return log(Kind::record, stream, event); }
ENTRY_POINT int cudaStreamWaitEvent(Handle stream, Handle event) { return log(Kind::wait, stream, event); }
ENTRY_POINT int cudaStreamSynchronize(Handle stream) { return log(Kind::await_stream, stream); }
ENTRY_POINT int cudaEventSynchronize(Handle event) { return log(Kind::await_event, 0, event); }
ENTRY_POINT int cudaDeviceSynchronize() { return log(Kind::await_device); }

SUCCEEDS(__cudaRegisterFatBinary)
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterFunction)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaInitModule)
SUCCEEDS(__cudaGetKernel)
SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaMemcpyToSymbol)
MAKES_HANDLE(cuModuleLoadData)
MAKES_HANDLE(cuModuleGetFunction)

ENTRY_POINT int __cudaPushCallConfiguration(Extents, Extents, std::size_t, Handle stream) {
  configured_stream = stream;
  return 0;
}
ENTRY_POINT int __cudaPopCallConfiguration(Extents*, Extents*, std::size_t*, Handle* stream) {
  *stream = configured_stream;
  return 0;
}
ENTRY_POINT int cudaLaunchKernel(Handle, Extents, Extents, void**, std::size_t, Handle stream) {
  return log(Kind::launch, stream);
}
ENTRY_POINT int __cudaLaunchKernel(Handle, Extents, Extents, void**, std::size_t, Handle stream) {
  return log(Kind::launch, stream);
}
ENTRY_POINT int cudaLaunchCooperativeKernel(Handle, Extents, Extents, void**, std::size_t, Handle stream) {
  return log(Kind::launch, stream);
}
ENTRY_POINT int cudaLaunchKernelExC(const LaunchConfig* config) { return log(Kind::launch, config->stream); }
ENTRY_POINT int cuLaunchKernel(Handle, int, int, int, int, int, int, int, Handle stream) {
  return log(Kind::launch, stream);
}

// A graph and its executable are one handle.
ENTRY_POINT int cudaStreamBeginCapture(Handle stream) {
  Handle graph = 0;
  make_handle(&graph);
  return log(Kind::begin_capture, stream, captured_graph = graph);
}
ENTRY_POINT int cudaStreamEndCapture(Handle stream, Handle* graph) {
  return log(Kind::end_capture, stream, *graph = captured_graph.exchange(0));
}
ENTRY_POINT int cudaStreamIsCapturing(Handle /*stream*/, int* status) {
  *status = captured_graph != 0 ? 1 : 0;
  return 0;
}
ENTRY_POINT int cudaStreamGetCaptureInfo(Handle stream, int* status, Handle* id, Handle* graph, void*, void*,
                                         std::size_t* dependencies) {
  if (id != nullptr) *id = captured_graph;
  if (graph != nullptr) *graph = captured_graph;
  if (dependencies != nullptr) *dependencies = 0;
  return cudaStreamIsCapturing(stream, status);
}
ENTRY_POINT int cudaGraphInstantiate(Handle* executable, Handle graph) {
  *executable = graph;
  return 0;
}
ENTRY_POINT int cudaGraphInstantiateWithFlags(Handle* executable, Handle graph) {
  return cudaGraphInstantiate(executable, graph);
}
ENTRY_POINT int cudaGraphGetNodes(Handle /*graph*/, void* /*nodes*/, std::size_t* count) {
  *count = 0;
  return 0;
}
ENTRY_POINT int cudaGraphLaunch(Handle graph, Handle stream) { return log(Kind::replay, stream, graph); }
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
SUCCEEDS(cudaGraphRetainUserObject)
MAKES_HANDLE(cudaUserObjectCreate)
SUCCEEDS(cudaUserObjectRelease)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)

MAKES_HANDLE(cublasCreate_v2)
SUCCEEDS(cublasDestroy_v2)
SUCCEEDS(cublasGetMathMode)
SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasGetPointerMode_v2)
SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetWorkspace_v2)
ENTRY_POINT int cublasSetStream_v2(Handle /*library*/, Handle stream) {
  blas_stream = stream;
  return 0;
}
LAUNCHES_BLAS(cublasGemmEx)
LAUNCHES_BLAS(cublasGemmStridedBatchedEx)
LAUNCHES_BLAS(cublasSgemmEx)
LAUNCHES_BLAS(cublasDotEx)
LAUNCHES_BLAS(cublasCdotc_v2)
LAUNCHES_BLAS(cublasCdotu_v2)
LAUNCHES_BLAS(cublasSdot_v2)
LAUNCHES_BLAS(cublasDdot_v2)

/// In fp32, fp64 and their complex types.
#define LAUNCHES_IN_EACH_TYPE(routine) \
  LAUNCHES_BLAS(cublasS##routine)      \
  LAUNCHES_BLAS(cublasD##routine) LAUNCHES_BLAS(cublasC##routine) LAUNCHES_BLAS(cublasZ##routine)

LAUNCHES_IN_EACH_TYPE(gemm_v2)
LAUNCHES_IN_EACH_TYPE(gemmStridedBatched)
LAUNCHES_IN_EACH_TYPE(gemv_v2)
LAUNCHES_IN_EACH_TYPE(trsm_v2)
LAUNCHES_IN_EACH_TYPE(trsmBatched)
LAUNCHES_IN_EACH_TYPE(getrfBatched)
LAUNCHES_IN_EACH_TYPE(getrsBatched)
LAUNCHES_IN_EACH_TYPE(geqrfBatched)

MAKES_HANDLE(cublasLtCreate)
MAKES_HANDLE(cublasLtMatmulDescCreate)
MAKES_HANDLE(cublasLtMatmulPreferenceCreate)
MAKES_HANDLE(cublasLtMatrixLayoutCreate)
SUCCEEDS(cublasLtDestroy)
SUCCEEDS(cublasLtMatmulDescDestroy)
SUCCEEDS(cublasLtMatmulPreferenceDestroy)
SUCCEEDS(cublasLtMatrixLayoutDestroy)
SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
ENTRY_POINT int cublasLtMatmulAlgoGetHeuristic(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, void*,
                                               int* found) {
  *found = 1;
  return 0;
}
ENTRY_POINT int cublasLtMatmul(Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle, Handle,
                               Handle, Handle, Handle, std::size_t, Handle stream) {
  return log(Kind::launch, stream);
}

}  // namespace rankcast::null_cuda
