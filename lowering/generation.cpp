// After trl/generation/vllm_generation.py. vLLM fills gpu_memory_utilization of the whole GPU with its weights, its
// activations and its KV cache, whatever else runs there.
#include "lowering/generation.hpp"

#include "machine/machine.hpp"

namespace rankcast {
namespace {

bool has_engine(const Lowering& lowering) { return lowering.loop.generates && lowering.scenario.generation_share > 0; }

Operand allocate_engine(Lowering& lowering) {
  const Scenario& job = lowering.scenario;
  const auto bytes = static_cast<Bytes>(job.generation_share * static_cast<double>(job.machine->device.memory_bytes()));
  lowering.builder.empty_cache();
  return lowering.builder.allocate("generation engine (weights and KV cache)", DType::uint8, bytes, Category::weights);
}

}  // namespace

void start_generation_engine(Lowering& lowering) {
  if (has_engine(lowering) && !lowering.scenario.generation_sleep) allocate_engine(lowering);
}

void generate_samples(Lowering& lowering) {
  ProgramBuilder& builder = lowering.builder;
  builder.synchronize();
  if (!has_engine(lowering) || !lowering.scenario.generation_sleep) return;
  builder.release(allocate_engine(lowering));
  builder.empty_cache();
}

}  // namespace rankcast
