#include <cstdlib>
#include <string_view>

#include "executor/cuda/backend.hpp"
#include "executor/worker.hpp"

int main(int argc, char** argv) {
  return rankcast::worker_main(argc, argv, [](rankcast::Job& job, const rankcast::BackendOptions& options) {
#ifdef RANKCAST_CUDNN
    const char* attention = std::getenv("RANKCAST_ATTENTION");
    if (attention == nullptr || std::string_view(attention) != "tiled") {
      return rankcast::make_cuda_backend(job, options, rankcast::cuda::cudnn_attention);
    }
#endif
    return rankcast::make_cuda_backend(job, options);
  });
}
