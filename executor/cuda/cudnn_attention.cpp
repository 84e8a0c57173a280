#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include <cudnn_frontend.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include "executor/cuda/fused_attention.hpp"

// The front end calls cuDNN through this handle, so the worker also starts where there is no cuDNN.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace rankcast::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using GraphTensor = fe::graph::Tensor_attributes;

/// A graph's tensors are numbered by their place among the kernel's operands, from 1.
struct Shapes {
  kernel::Attend op;

  /// cuDNN orders the axes batch, head, position, feature; the strides say how the tensor really lies.
  GraphTensor& lay_out(GraphTensor& tensor, int operand, Count heads, Count dim) const {
    return tensor.set_uid(operand + 1)
        .set_dim({op.batch, heads, op.length, dim})
        .set_stride({op.length * heads * dim, dim, heads * dim, 1});
  }
  GraphTensor& lay_out_statistics(GraphTensor& tensor, int operand) const {
    return tensor.set_uid(operand + 1)
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({op.batch, op.heads, op.length, 1})
        .set_stride({op.heads * op.length, op.length, 1, 1});
  }
  [[nodiscard]] std::shared_ptr<GraphTensor> input(Graph& graph, int operand, Count heads, Count dim) const {
    GraphTensor tensor;
    return graph.tensor(lay_out(tensor, operand, heads, dim));
  }

  template <class Attributes>
  [[nodiscard]] Attributes masked(Attributes attributes) const {
    attributes.set_attn_scale(1 / std::sqrt(static_cast<float>(op.qk_dim)));
    if (op.causal)
      attributes.set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT).set_diagonal_band_right_bound(0);
    if (op.window > 0 && op.window < op.length) attributes.set_diagonal_band_left_bound(static_cast<int>(op.window));
    return attributes;
  }

  void forward(Graph& graph) const {
    const auto [o, statistics] = graph.sdpa(
        input(graph, 0, op.heads, op.qk_dim), input(graph, 1, op.kv_heads, op.qk_dim),
        input(graph, 2, op.kv_heads, op.value_dim), masked(fe::graph::SDPA_attributes().set_generate_stats(true)));
    lay_out(*o, 3, op.heads, op.value_dim).set_output(true);
    lay_out_statistics(*statistics, 4).set_output(true);
  }

  void backward(Graph& graph) const {
    GraphTensor statistics;
    const auto [dq, dk, dv] =
        graph.sdpa_backward(input(graph, 1, op.heads, op.qk_dim), input(graph, 2, op.kv_heads, op.qk_dim),
                            input(graph, 3, op.kv_heads, op.value_dim), input(graph, 4, op.heads, op.value_dim),
                            input(graph, 0, op.heads, op.value_dim), graph.tensor(lay_out_statistics(statistics, 5)),
                            masked(fe::graph::SDPA_backward_attributes()));
    lay_out(*dq, 6, op.heads, op.qk_dim).set_output(true);
    lay_out(*dk, 7, op.kv_heads, op.qk_dim).set_output(true);
    lay_out(*dv, 8, op.kv_heads, op.value_dim).set_output(true);
  }
};

void check_cudnn(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw std::runtime_error(fmt::format("cuDNN: {} ({})", fe::detail::get_error_string(status), call));
}

/// A refusal has a paragraph for every engine. CUDNN_FRONTEND_LOG_INFO shows them all.
std::string brief(std::string message) {
  constexpr std::size_t kLongest = 400;
  std::ranges::replace(message, '\n', ' ');
  return message.size() <= kLongest ? message : message.substr(0, kLongest) + "...";
}

class CudnnAttention {
 public:
  std::optional<std::string> launch(Queue& queue, const Launch& launch) {
    const auto aligned = [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0; };
    if (!std::ranges::all_of(launch.operands, aligned)) return "an operand is not aligned to 16 bytes";
    check_cudnn(fe::detail::set_stream(handle(), queue.stream()), "cudnnSetStream");
    const auto& [graph, refusal] = graph_for(std::get<kernel::Attend>(launch.kernel));
    if (!graph) return refusal;
    std::unordered_map<std::int64_t, void*> addresses;
    for (Count i = 0; i < std::ssize(launch.operands); ++i) addresses[i + 1] = launch.operands[i].data;
    auto status = graph->execute(handle(), addresses, queue.scratch(graph->get_workspace_size()));
    if (status.is_bad()) throw std::runtime_error(fmt::format("cuDNN: {}", status.get_message()));
    return std::nullopt;
  }

 private:
  struct BuiltGraph {
    std::unique_ptr<Graph> graph;  // null for a shape that cuDNN has no kernel for
    std::string refusal;
  };

  cudnnHandle_t handle() {
    if (!handle_) {
      cudnnHandle_t created = nullptr;
      check_cudnn(fe::detail::create_handle(&created), "cudnnCreate");
      handle_.reset(created);
    }
    return handle_.get();
  }

  const BuiltGraph& graph_for(const kernel::Attend& op) {
    const bool forward = op.direction == Direction::forward;
    const auto [entry, is_new] = graphs_.try_emplace(
        {forward, op.causal, op.batch, op.length, op.heads, op.kv_heads, op.qk_dim, op.value_dim, op.window});
    if (!is_new) return entry->second;
    auto graph = std::make_unique<Graph>();
    graph->set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    forward ? Shapes{op}.forward(*graph) : Shapes{op}.backward(*graph);
    auto status = graph->build(handle(), {fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
    return entry->second =
               status.is_good() ? BuiltGraph{std::move(graph)} : BuiltGraph{nullptr, brief(status.get_message())};
  }

  Owner<cudnnHandle_t, fe::detail::destroy_handle> handle_;
  std::map<std::array<Count, 9>, BuiltGraph> graphs_;
};

}  // namespace

FusedAttention cudnn_attention() {
  fe::cudnn_dlhandle = dlopen(fmt::format("libcudnn.so.{}", CUDNN_MAJOR).c_str(), RTLD_NOW);
  if (fe::cudnn_dlhandle == nullptr) {
    throw std::runtime_error(fmt::format(
        "cuDNN could not be loaded ({}); install PyTorch, which brings it, or add its folder to LD_LIBRARY_PATH",
        dlerror()));
  }
  // The front end would take the oldest CUDA runtime that it finds.
  setenv("CUDNN_FRONTEND_CUDART_LIB_NAME", fmt::format("libcudart.so.{}", CUDART_VERSION / 1000).c_str(), 0);
  return {"cuDNN", fe::detail::get_backend_version_string(),
          [state = std::make_shared<CudnnAttention>()](Queue& queue, const Launch& launch) {
            return state->launch(queue, launch);
          }};
}

}  // namespace rankcast::cuda
