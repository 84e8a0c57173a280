#include <fmt/core.h>

#include "helpers.hpp"
#include "machine/machine.hpp"
#include "model/scenario_keys.hpp"

using namespace rankcast;

namespace {

std::string batch_of(const std::string& keys, const std::string& file = {}) {
  const Scenario job = scenario_of(keys, file);
  return fmt::format("{} x {} = {}", job.micro_batch, job.grad_accum, job.global_batch());
}

}  // namespace

TEST_CASE("each framework has its own defaults") {
  const ResolvedScenario plain = resolved("");
  CHECK(plain.scenario.gpus == 8);
  CHECK(plain.scenario.framework == Framework::deepspeed);
  CHECK(plain.scenario.param_groups == ParamGroups::decay);
  CHECK(plain.given_keys.empty());
  CHECK(mentions(plain.assumptions, "seq_len 2048"));
  CHECK_FALSE(plain.scenario.overlap_comm);
  CHECK(scenario_of("zero_stage: 3").overlap_comm);
  CHECK(scenario_of("zero_stage: 3").zero_init);
  CHECK(scenario_of("offload_param: cpu").zero_stage == 3);
  CHECK(scenario_of("framework: fsdp2").zero_stage == 3);
  CHECK(scenario_of("framework: fsdp1, offload_param: cpu").offload_optimizer == Offload::cpu);
  CHECK(scenario_of("runtime: native").kernels == Kernels::fused);
  CHECK(scenario_of("machine: v100-sxm-32gb").precision == Precision::fp16);
  CHECK(scenario_of("model: gpt2").seq_len == 1024);
  CHECK(scenario_of("model: gpt-oss-20b").attention == AttentionKind::eager);

  const Scenario megatron = scenario_of("framework: megatron");
  CHECK(megatron.grad_dtype == DType::fp32);
  CHECK(megatron.loss == LossKind::vocab_parallel);
  CHECK(scenario_of("framework: megatron, precision: fp16").grad_dtype == DType::fp16);
}

TEST_CASE("flags override the file, which overrides the DeepSpeed config") {
  const ScratchFolder folder;
  folder.write("job/ds.json", R"({"zero_optimization": {"stage": 1, "overlap_comm": true}, "gradient_clipping": 0.5})");
  folder.write("job/net/config.json", R"({"model_type": "llama", "num_hidden_layers": 3})");
  const std::string file =
      folder.write("job/a.yaml", "model: net\ndeepspeed: ds.json\nZero-Stage: 2\nseq_len: 4k\nprecision: BF16\n");
  const ResolvedScenario job = resolved("seq_len: '8k'", file);
  CHECK(job.scenario.model->blocks.size() == 3);
  CHECK(job.scenario.seq_len == 8192);
  CHECK(job.scenario.zero_stage == 2);
  CHECK(job.scenario.grad_clip == 0.5);
  CHECK(mentions(job.given_keys, "overlap_comm"));
  CHECK(mentions(job.assumptions, "seq_len = 8192 overrides 4096"));
  CHECK(mentions(job.warnings, "zero_stage = 2 overrides 1"));
  CHECK(mentions(resolved("framework: fsdp2", file).warnings, "config is not used"));
  check_refused("framework: ddp", "a.yaml: zero_stage = 2", file);
}

TEST_CASE("any of the batch keys give the others") {
  CHECK(batch_of("global_batch: 64") == "1 x 8 = 64");
  CHECK(batch_of("global_batch: 64, micro_batch: 2, tp: 2") == "2 x 8 = 64");
  CHECK(batch_of("global_batch: 64, grad_accum: 2") == "4 x 2 = 64");
  CHECK(batch_of("deepspeed: {train_batch_size: 32}") == "4 x 1 = 32");
  CHECK(batch_of("deepspeed: {train_batch_size: auto, train_micro_batch_size_per_gpu: auto}") == "1 x 1 = 8");
  const std::string config = "deepspeed: {train_batch_size: 64, train_micro_batch_size_per_gpu: 2}";
  CHECK(batch_of(config) == "2 x 4 = 64");
  CHECK(batch_of(config + ", micro_batch: 4") == "4 x 4 = 128");
  CHECK(batch_of(config + ", grad_accum: 1") == "2 x 1 = 16");
  CHECK(batch_of(config + ", global_batch: 32") == "2 x 2 = 32");
  check_refused(config + ", gpus: 64", "train_batch_size = 64: is not a multiple");
  check_refused("global_batch: 20", "Make it 24");
  check_refused("global_batch: 64, micro_batch: 2, grad_accum: 2", "Make it 32");
}

TEST_CASE("a stored scenario resolves to itself") {
  const ScratchFolder folder;
  const std::string keys = GENERATE(
      "zero_stage: 3, offload_param: nvme, offload_optimizer: nvme, nvme_path: /scratch, shard_group: 8, grad_dtype: "
      "fp32",
      "model: {model_type: gpt2, n_layer: 4}, moe: {num_experts: 8, top_k: 2}, ep: 4, zero_stage: 2, precision: fp16",
      "model: mixtral-8x7b, ep: 4, zero_stage: 1, precision: bf16_pure, routing_skew: 1.5",
      "model: mixtral-8x7b, experts: loop",
      "framework: megatron, gpus: 64, tp: 2, pp: 4, vpp: 2, cp: 2, grad_accum: 8, sequence_parallel: true",
      "framework: fsdp1, lora_rank: 4, lora_targets: [q_proj], base_bits: 4, objective: dpo, betas: [0.8, 0.9]",
      "machine: {gpu: a40, gpus_per_node: 4}, cp: 2, deepspeed: {zero_optimization: {stage: 2, cpu_offload: true}, "
      "optimizer: {type: Adam, params: {lr: auto, torch_adam: true}}, steps_per_print: 5}");
  INFO(keys);
  const Value stored = to_value(scenario_of(keys));
  const ResolvedScenario again = resolved("", folder.write("a.json", to_json(stored)));
  CHECK(to_json(to_value(again.scenario)) == to_json(stored));
  CHECK(again.warnings.empty());
  const std::string report =
      folder.write("b.json", to_json(Value::object({{"format", 1}, {"fits", true}, {"scenario", stored}})));
  CHECK(to_value(scenario_of("", report)) == stored);
}

TEST_CASE("a stored scenario holds every key, and takes changes") {
  const ScratchFolder folder;
  const Scenario job = scenario_of("zero_stage: 3, offload_param: cpu, grad_accum: 2");
  const Value stored = to_value(job);
  const std::vector<std::string_view> left_open{
      "trainer",    "accelerate", "moe.capacity_factor", "nodes",       "pipeline_layout", "versions", "lengths",
      "load_dtype", "autocast",   "adapter_dtype",       "prompt_share"};
  for (const ScenarioKey& key : scenario_keys()) {
    INFO(key.name);
    const bool optional = std::ranges::count(left_open, key.name) > 0 || (key.applies != nullptr && !key.applies(job));
    CHECK(value_at(stored, key.name).is_null() == optional);
  }
  const std::string file = folder.write("a.json", to_json(stored));
  CHECK(batch_of("gpus: 16", file) == "1 x 2 = 32");
  CHECK(batch_of("global_batch: 64", file) == "1 x 8 = 64");
  CHECK(scenario_of("zero_stage: 2", file).offload_param == Offload::none);
  CHECK(scenario_of("precision: fp16", file).grad_dtype == DType::fp16);
  check_refused("", "reads format 1", folder.write("b.json", R"({"format": 2, "model": "gpt2"})"));
}

TEST_CASE("a search's changes carry their defaults along") {
  const ScenarioInputs inputs(request_of("global_batch: 64, deepspeed: {train_micro_batch_size_per_gpu: 2}"));
  CHECK(inputs.given().at("micro_batch") == 2);
  const Scenario sharded = inputs.resolve(keys_of("zero_stage: 3, micro_batch: 4")).scenario;
  CHECK(sharded.overlap_comm);
  CHECK(sharded.grad_accum == 2);
  CHECK(sharded.model == inputs.model());
  CHECK(inputs.resolve(keys_of("micro_batch: null")).scenario.micro_batch == 1);
  CHECK(inputs.resolve(keys_of("machine: a40")).scenario.machine->device.name == "a40");
  CHECK_FALSE(inputs.resolve(keys_of("lora_rank: 4")).scenario.model->parameters[0].trainable);
}

TEST_CASE("what the real job does otherwise than asked or planned is said") {
  for (const auto& [keys, part] : std::vector<std::pair<std::string, std::string>>{
           {"framework: fsdp2, overlap_comm: false", "always overlap"},
           {"framework: ddp, precision: bf16_pure, grad_dtype: fp32", "whatever grad_dtype says"},
           {"framework: ddp, zero_init: true", "zero_init is false"},
           {"zero_stage: 2, grad_dtype: fp32", "whatever grad_dtype says"},
           {"model: mixtral-8x7b, moe: {drop_tokens: false}", "moe.drop_tokens has no effect"},
           {"model: mixtral-8x7b, moe: {min_capacity: 8, capacity_factor: 1}", "moe.min_capacity has no effect"},
           {"model: mixtral-8x7b, routing_skew: 2", "routing_skew has no effect without ep"},
           {"model: mixtral-8x7b, routing_skew: 2, ep: 2, moe: {capacity_factor: 1}", "routing_skew has no effect"},
           {"moe: {max_group_size: 0}", "moe.max_group_size has no effect"},
           {"pp: 2, zero_stage: 1, overlap_comm: true", "overlap_comm has no effect"},
           {"overlap_comm: true", "overlap_comm has no effect"},
           {"pin_memory: false", "pin_memory has no effect"},
           {"reentrant_checkpoint: true", "reentrant_checkpoint has no effect"},
           {"offload_optimizer: cpu, optimizer: adamw_8bit", "swap of this optimizer"},
           {"no_sync: true", "no_sync is false"},
           {"transformer_engine: true", "transformer_engine is false"},
           {"zero_stage: 3, zero_init: true, lora_rank: 8, base_bits: 4", "skips zero.Init"},
       }) {
    INFO(keys);
    CHECK(mentions(resolved(keys).warnings, part));
  }
  CHECK(mentions(resolved("framework: fsdp1, grad_accum: 2").assumptions, "sync_each_batch"));
  CHECK_FALSE(mentions(resolved("framework: fsdp1").assumptions, "sync_each_batch"));
  CHECK(mentions(resolved("machine: l40s, attention: flash3").assumptions, "priced as version 2"));
  CHECK(resolved("model: mixtral-8x7b, routing_skew: 2, ep: 2, zero_stage: 2, overlap_comm: true").warnings.empty());
}

TEST_CASE("Transformer Engine is a setting of its own") {
  const ResolvedScenario local = resolved("framework: megatron, attention: fused_softmax");
  CHECK_FALSE(local.scenario.transformer_engine);
  CHECK(mentions(local.assumptions, "transformer_engine false"));
  CHECK(scenario_of("framework: megatron").transformer_engine);
  CHECK(scenario_of("framework: megatron, attention: fused_softmax, transformer_engine: true").transformer_engine);
}

TEST_CASE("nodes give the GPUs, or share them") {
  const auto shape = [](const std::string& keys, const std::string& file = {}) {
    const Scenario job = scenario_of(keys, file);
    return std::pair(job.nodes(), job.gpus / job.nodes());
  };
  using Shape = std::pair<Count, Count>;
  CHECK(shape("nodes: 4") == Shape(4, 8));
  CHECK(shape("nodes: 4, gpus: 8") == Shape(4, 2));
  CHECK(shape("machine: rtx-4090, gpus: 8") == Shape(1, 8));
  CHECK(shape("machine: rtx-4090, gpus: 8, nodes: 4") == Shape(4, 2));
  CHECK(shape("machine: rtx-4090, gpus: 8, nodes: 2") == Shape(2, 4));
  check_refused("nodes: 3, gpus: 8", "does not divide the 8 GPUs");
  check_refused("nodes: 1, gpus: 16", "puts 16 GPUs in a node");

  const ScenarioInputs spread(request_of("nodes: 4, gpus: 8"));
  CHECK(spread.resolve(keys_of("gpus: 16")).scenario.gpus_per_node == 4);
  CHECK(spread.resolve(keys_of("gpus: 16, nodes: 8")).scenario.gpus_per_node == 2);

  const ScratchFolder folder;
  const std::string stored = folder.write("a.json", to_json(to_value(scenario_of("nodes: 2"))));
  CHECK(shape("", stored) == Shape(2, 8));
  CHECK(shape("gpus: 32", stored) == Shape(4, 8));
  CHECK(shape("nodes: 4", stored) == Shape(4, 8));
  CHECK(shape("machine: alcf-polaris", stored) == Shape(4, 4));
}

TEST_CASE("a DeepSpeed key that does not suit the layout names its file") {
  const ScratchFolder folder;
  const std::string config =
      folder.write("ds.json", R"({"zero_optimization": {"stage": 3, "zero_hpz_partition_size": 16}})");
  check_refused("deepspeed: " + config, "ds.json: zero_optimization.zero_hpz_partition_size = 16");
}

TEST_CASE("wrong values and refused combinations name their key") {
  check_refusal([] { resolve_scenario({}); }, "model: is missing");
  for (const auto& [keys, part] : std::vector<std::pair<std::string, std::string>>{
           {"seq_lenght: 8", "Did you mean seq_len?"},
           {"precision: bf61", "Did you mean bf16?"},
           {"gpus: 0", "gpus = 0: is out of range"},
           {"gpus: 1e30", "is out of range"},
           {"gpus: 2.5", "not a whole number"},
           {"pin_memory: perhaps", "neither true nor false"},
           {"moe: 8", "moe = 8"},
           {"betas: 0.9", "betas"},
           {"gpus: 6, tp: 4", "Use 8 GPUs"},
           {"gpus: 16, tp: 16", "8 key-value heads"},
           {"gpus: 6, cp: 3, seq_len: 3000", "32 attention heads"},
           {"framework: fsdp2, cp: 2, seq_len: 1026", "Use 1028"},
           {"gpus: 64, pp: 64", "32 layers"},
           {"pp: 2, vpp: 2, grad_accum: 3", "multiple of pp"},
           {"pp: 2, zero_stage: 2", "pipeline refuses"},
           {"ep: 2", "has no experts"},
           {"model: mixtral-8x7b, gpus: 6, ep: 3", "8 experts"},
           {"model: mixtral-8x7b, routing_skew: 5", "at most 4"},
           {"model: mixtral-8x7b, zero_stage: 3, ep: 2, tp: 2", "AutoEP"},
           {"model: mixtral-8x7b, framework: megatron, tp: 2, sequence_parallel: false", "sequence_parallel"},
           {"moe: {num_experts: 8}, zero_stage: 3", "refuses stage 3"},
           {"zero_stage: 2, offload_param: cpu", "stage 3 only"},
           {"shard_group: 4, offload_optimizer: cpu", "MiCS"},
           {"shard_group: 3", "8 data-parallel ranks"},
           {"grad_dtype: fp32", "in stage 0"},
           {"framework: fsdp2, offload_param: nvme", "host memory only"},
           {"framework: fsdp1, tp: 2", "FSDP1"},
           {"framework: fsdp1, pp: 2", "Use framework fsdp2"},
           {"model: mixtral-8x7b, framework: fsdp2, ep: 4, shard_group: 2", "each replica needs all experts"},
           {"framework: ddp, pp: 2", "DDP"},
           {"framework: megatron, zero_stage: 3", "optimizer only"},
           {"machine: a100-sxm-80gb, precision: fp8", "has no fp8"},
           {"machine: v100-sxm-16gb, attention: flash", "Ampere"},
           {"precision: fp32, attention: flash", "takes no fp32"},
           {"framework: fsdp1, lora_rank: 8, base_bits: 8", "cannot flatten"},
           {"deepspeed: {zero_optimization: {stage: 3, offload_param: {device: nvme}, "
            "offload_optimizer: {device: nvme, nvme_path: /x}}}",
            "offload_param.nvme_path: is missing"},
           {"model: gpt-oss-20b, attention: sdpa", "no sdpa"},
           {"model: {model_type: llama, head_dim: 512}, attention: flash", "at most 256"},
           {"framework: fsdp2, cp: 2, attention: eager", "needs a fused kernel"},
           {"framework: megatron, precision: fp8, transformer_engine: false", "Transformer Engine"},
           {"deepspeed: {zero_optimization: {stage: 3, offload_optimizer: {device: nvme}}}", "nvme_path: is missing"},
           {"offload_param: nvme, deepspeed: {zero_optimization: {stage: 3, offload_param: {buffer_count: 1}}}",
            "buffer_count = 1"},
           {"model: gpt2, seq_len: 2048", "learned positions"},
           {"base_bits: 4", "lora_rank"},
           {"seq_len: 16M, micro_batch: 64k", "limit"},
       }) {
    check_refused(keys, part);
  }
  CHECK(scenario_of("framework: megatron, gpus: 5, pp: 5").pp == 5);
  CHECK(scenario_of("gpus: 16, cp: 16").cp_kind == ContextParallelKind::ulysses);
}
