// After deepspeed/runtime/engine.py: _configure_distributed_model, _broadcast_model.
#include "lowering/deepspeed/loading.hpp"

namespace rankcast::zero {
namespace {

/// Tensor and expert parallelism cut a model that transformers has already built; a DeepSpeed MoE layer builds only
/// its own experts.
Bytes host_model_bytes(const Engine& engine) {
  const Scenario& scenario = engine.scenario;
  Bytes bytes = 0;
  for (const LocalParameter& parameter : engine.parameters) {
    const Count tensor_parts = parameter.tensor_sharded ? scenario.tp : 1;
    const Count expert_parts = parameter.expert && scenario.moe.num_experts == 0 ? scenario.ep : 1;
    const DType loaded = parameter.dtype == DType::uint8 ? parameter.dtype : engine.types.loaded;
    bytes += parameter.elements * size_of(loaded) * tensor_parts * expert_parts;
  }
  return bytes;
}

}  // namespace

void initialize_parameter(Engine& engine, LocalId parameter, const Operand& tensor) {
  const LocalParameter& source = engine.parameters[parameter];
  const auto scope = engine.builder.within(source.module);
  const Operand values = tensor.slice(0, source.elements);
  engine.builder.launch(source.init, {out(values)});
  engine.builder.broadcast(engine.lowering.group(replicas_of(source.expert)), values);
  engine.clear(tail(tensor, source.elements));
}

void load_whole_model(Engine& engine, std::span<const Operand> tensors) {
  ProgramBuilder& builder = engine.builder;
  Operand on_host;
  if (engine.torch()) {
    on_host = builder.allocate("whole model, as loaded", DType::uint8, host_model_bytes(engine), Category::weights,
                               Tier::pageable);
  }
  for (LocalId parameter = 0; parameter < std::ssize(tensors); ++parameter) {
    builder.allocate(tensors[parameter]);
    initialize_parameter(engine, parameter, tensors[parameter]);
  }
  if (on_host) builder.release(on_host);
}

}  // namespace rankcast::zero
