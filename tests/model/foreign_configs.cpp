// The files of other tools: DeepSpeed, accelerate, LLaMA-Factory, axolotl and TRL.
#include "helpers.hpp"

using namespace rankcast;

namespace {

std::string with_config(const std::string& members) { return "deepspeed: {" + members + "}"; }
std::string with_zero(const std::string& members) { return with_config("zero_optimization: {" + members + "}"); }
Precision precision_of(const std::string& members) { return scenario_of(with_config(members)).precision; }

}  // namespace

TEST_CASE("auto sizes follow the hidden size, and absent ones are DeepSpeed's") {
  const ResolvedScenario job = resolved(with_zero(
      "stage: 3, reduce_bucket_size: auto, prefetch_bucket_size: auto, stage3_param_persistence_threshold: auto, "
      "sub_group_size: auto, max_live_parameters: 0, stage3_max_reuse_distance: '500'"));
  const DeepSpeedConfig& config = job.scenario.deepspeed;
  CHECK(config.reduce_bucket_size == 16'777'216);
  CHECK(config.prefetch_bucket_size == 15'099'494);
  CHECK(config.param_persistence_threshold == 40'960);
  CHECK(config.sub_group_size == 1'000'000'000);
  CHECK(config.max_live_parameters == 0);
  CHECK(config.max_reuse_distance == 500);
  CHECK(mentions(job.assumptions, "Trainer"));
  const Value zero = to_deepspeed_config(job.scenario).at("zero_optimization");
  CHECK(to_json(zero.at("stage3_prefetch_bucket_size")) == "15099494");
  CHECK(zero.find("prefetch_bucket_size") == nullptr);
}

TEST_CASE("precision follows the blocks of a DeepSpeed config") {
  CHECK(precision_of("") == Precision::bf16);
  CHECK(precision_of("fp16: {enabled: auto}, bf16: {enabled: auto}") == Precision::bf16);
  CHECK(precision_of("fp16: {enabled: auto}") == Precision::fp16);
  CHECK(precision_of("fp16: {enabled: true}, bf16: {enabled: auto}") == Precision::fp16);
  CHECK(precision_of("fp16: {enabled: false}, bfloat16: {enabled: true}") == Precision::bf16);
  CHECK(precision_of("fp16: {enabled: false}, bf16: {enabled: 'false'}") == Precision::fp32);
}

TEST_CASE("DeepSpeed's settings become scenario keys") {
  CHECK(scenario_of(with_config("zero_optimization: true")).zero_stage == 1);
  CHECK(scenario_of(with_zero("stage: 2, cpu_offload: true")).offload_optimizer == Offload::cpu);
  CHECK(scenario_of(with_zero("stage: 3, offload_param: {pin_memory: true}")).offload_param == Offload::none);
  CHECK_FALSE(scenario_of(with_zero("stage: 3, offload_param: {device: cpu, pin_memory: false}")).pin_memory);
  CHECK(scenario_of(with_zero("stage: 3, offload_param: {device: nvme, nvme_path: /a}")).nvme_path == "/a");
  CHECK(scenario_of(with_zero("stage: 3, mics_shard_size: 4")).shard_group == 4);
  CHECK(scenario_of(with_zero("stage: 3, zero_hpz_partition_size: 4")).deepspeed.hpz_partition_size == 4);
  CHECK(scenario_of(with_config("tensor_parallel: {autotp_size: 2}, train_batch_size: 8")).micro_batch == 2);
  CHECK(scenario_of("model: mixtral-8x7b, " + with_config("expert_parallel: {enabled: true, autoep_size: 4}")).ep == 4);
  CHECK(scenario_of(with_config("sequence_parallel_size: 2")).deepspeed.communication_dtype == DType::fp32);

  const Scenario adam =
      scenario_of(with_config("optimizer: {type: AdamW, params: {lr: 1e-3, betas: auto, torch_adam: true}}"));
  CHECK(adam.optimizer == OptimizerKind::adamw_foreach);
  CHECK(adam.param_groups == ParamGroups::single);
  CHECK(adam.lr == 1e-3);
}

TEST_CASE("what DeepSpeed ignores, or rankcast does not model, is warned of") {
  const ResolvedScenario slip = resolved(with_config("zero_optimisation: {stage: 3}, offload_param: {}, _comment: x"));
  CHECK(slip.scenario.zero_stage == 0);
  CHECK(slip.warnings.size() == 2);
  CHECK(mentions(slip.warnings, "Did you mean zero_optimization?"));
  CHECK(mentions(slip.warnings, "It belongs in zero_optimization"));
  CHECK(mentions(resolved(with_zero("stage: 2, offload_param: {device: cpu}")).warnings, "stage 3 only"));
  CHECK(mentions(resolved(with_zero("stage: 2, offload_optimizer: {device: nvme}")).warnings, "host memory"));
  CHECK(mentions(resolved(with_zero("stage: 2, zenflow: {topk_ratio: 0.1}")).warnings, "ZenFlow"));
  CHECK(mentions(resolved(with_zero("stage: 3, offload_optimizer: {device: cpu, super_offload: true}")).warnings,
                 "SuperOffload"));
  CHECK(mentions(resolved(with_config("compile: {deepcompile: true}")).warnings, "DeepCompile"));
  CHECK(mentions(resolved(with_config("activation_checkpointing: {cpu_checkpointing: true}")).warnings, "recompute"));
  CHECK(resolved(with_config("compile: {deepcompile: false}, wall_clock_breakdown: false")).warnings.empty());
}

TEST_CASE("what DeepSpeed refuses is refused with its cause") {
  const std::string partial = with_zero("offload_optimizer: {device: cpu, ratio: 0.5}");
  CHECK(scenario_of("zero_stage: 3, " + partial).deepspeed.offload_optimizer.ratio == 0.5);
  check_refused("zero_stage: 2, " + with_config("prescale_gradients: true"), "prescale_gradients");
  check_refused(with_zero("stage: 4"), "zero_optimization.stage = 4");
  check_refused(with_zero("stage: ZERO_STAGE"), "placeholder");
  check_refused(with_zero("overlap_comm: 'True,'"), "Python's spelling");
  check_refused(with_zero("reduce_bucket_sise: 1"), "Did you mean reduce_bucket_size?");
  check_refused(with_zero("reduce_bucket_size: '5e8'"), "without quotes");
  check_refused(with_zero("reduce_bucket_size: -1"), "out of range");
  check_refused(with_zero("stage3_prefetch_bucket_size: 15099494.4"), "not a whole number");
  check_refused(with_zero("cpu_offload: false, offload_optimizer: {device: cpu}"), "its other name");
  check_refused(with_zero("stage: 2, offload_optimizer: {device: cpu, ratio: 0.5}"), "stage 3 only");
  check_refused(with_zero("stage: 3, offload_optimizer: {device: disk}"), "offload_optimizer.device = disk");
  check_refused(with_zero("stage: 3, zero_hpz_partition_size: 16"), "zero_hpz_partition_size");
  check_refused(with_config("zero_optimization: 3"), "is not an object");
  check_refused(with_config("train_micro_batch_size_per_gpu: 0"), "train_micro_batch_size_per_gpu = 0");
  check_refused(with_config("fp16: {enabled: true}, bf16: {enabled: true}"), "together");
  check_refused(with_config("zero_optimization: {stage: 2}, optimizer: {type: Lamb}"), "zero_allow_untested_optimizer");
  check_refused(with_config("zero_optimization: {stage: 2}, prescale_gradients: true"), "prescale_gradients");
}

TEST_CASE("an accelerate config gives the launch") {
  const ScratchFolder folder;
  const auto launch = [&](const std::string& text) { return resolved("", folder.write("configs/launch.yaml", text)); };
  const ResolvedScenario inline_config = launch(
      "distributed_type: DEEPSPEED\nnum_processes: 4\nmixed_precision: fp16\n"
      "deepspeed_config: {zero_stage: 3, offload_param_device: none, zero3_init_flag: false, zero3_save_16bit_model: "
      "true}\n"
      "parallelism_config: {parallelism_config_sp_size: 2}\n");
  CHECK(inline_config.scenario.dp() == 2);
  CHECK(inline_config.scenario.precision == Precision::fp16);
  CHECK_FALSE(inline_config.scenario.zero_init);
  CHECK(inline_config.scenario.deepspeed.gather_16bit_weights_on_model_save);
  CHECK(inline_config.scenario.deepspeed.reduce_bucket_size == 500'000'000);
  CHECK(mentions(inline_config.assumptions, "gpus 4 (num_processes)"));

  folder.write("configs/ds.json", R"({"zero_optimization": {"stage": 1}})");
  CHECK(launch("distributed_type: DEEPSPEED\ndeepspeed_config: {deepspeed_config_file: configs/ds.json}")
            .scenario.zero_stage == 1);

  const Scenario hybrid = launch(
                              "distributed_type: FSDP\nnum_processes: 16\nnum_machines: 2\n"
                              "fsdp_config: {fsdp_sharding_strategy: HYBRID_SHARD, fsdp_offload_params: true}")
                              .scenario;
  CHECK(hybrid.framework == Framework::fsdp1);
  CHECK(hybrid.shard_group == 8);
  CHECK(hybrid.offload_optimizer == Offload::cpu);
  CHECK(launch("distributed_type: FSDP\nfsdp_config: {fsdp_version: 2, fsdp_reshard_after_forward: false}")
            .scenario.zero_stage == 2);
  CHECK(launch("distributed_type: MULTI_GPU").scenario.framework == Framework::ddp);
  CHECK(launch("distributed_type: 'NO'\nmixed_precision: 'no'").scenario.precision == Precision::fp32);
  CHECK(launch("distributed_type: MULTI_GPU\nnum_processes: 8\nnum_machines: 2").scenario.gpus_per_node == 4);
  check_refusal([&] { resolved("deepspeed: " + folder.write("empty.json", "\n")); }, "is empty");
  check_refusal([&] { launch("distributed_type: XLA"); }, "distributed_type = XLA");
}

TEST_CASE("a LLaMA-Factory file gives the job, with that tool's defaults") {
  const ScratchFolder folder;
  folder.write("examples/ds.json", R"({"zero_optimization": {"stage": 3}, "gradient_accumulation_steps": "auto"})");
  const ResolvedScenario job = resolved(
      "",
      folder.write(
          "examples/lora/dpo.yaml",
          "model_name_or_path: Qwen/Qwen3-4B-Instruct-2507\nstage: dpo\ncutoff_len: 4096\nlora_target: q_proj,v_proj\n"
          "quantization_bit: 4\nflash_attn: fa2\ndeepspeed: examples/ds.json\ngradient_accumulation_steps: "
          "8\nuse_galore: true\n"));
  const Value keys = to_value(job.scenario);
  for (const Value expected =
           keys_of("model: qwen3-4b, objective: dpo, seq_len: 4096, lora_rank: 8, base_bits: 4, micro_batch: 8, "
                   "lora_targets: [q_proj, v_proj], attention: flash, zero_stage: 3, grad_accum: 8, recompute: full");
       const auto& [key, value] : expected.members()) {
    CHECK(to_json(keys.at(key)) == to_json(value));
  }
  CHECK(mentions(job.assumptions, "seq_len 4096 (cutoff_len)"));
  CHECK(mentions(job.assumptions, "recompute full: LLaMA-Factory's default"));
  CHECK(mentions(job.warnings, "use_galore"));
  check_refused("", "bad.yaml: cutoff_len = long", folder.write("bad.yaml", "cutoff_len: long"));
}

TEST_CASE("an axolotl file gives the job") {
  const ScratchFolder folder;
  const std::string common =
      "base_model: NousResearch/Meta-Llama-3-8B\nmicro_batch_size: 2\nbf16: auto\nadapter:\ndeepspeed:\n";
  const Scenario full =
      scenario_of("", folder.write("a.yml", common + "optimizer: adamw_bnb_8bit\nliger_rms_norm: true\n"));
  CHECK(full.framework == Framework::ddp);
  CHECK(full.precision == Precision::bf16_pure);
  CHECK(full.seq_len == 512);
  CHECK(full.optimizer == OptimizerKind::adamw_8bit);
  CHECK(full.kernels == Kernels::fused);

  const Scenario sharded = scenario_of(
      "", folder.write("b.yml", common + "fsdp: [full_shard, auto_wrap]\ngradient_checkpointing: offload\n"));
  CHECK(sharded.framework == Framework::fsdp1);
  CHECK(sharded.precision == Precision::bf16);
  CHECK(sharded.recompute == Recompute::full);
  CHECK(sharded.activation_offload);
}

TEST_CASE("a TRL file combines with an accelerate config") {
  const ScratchFolder folder;
  folder.write("launch.yaml",
               "distributed_type: DEEPSPEED\nnum_processes: 4\ndeepspeed_config: {gradient_accumulation_steps: 1}\n");
  folder.write("sft.yaml",
               "model_name_or_path: Qwen/Qwen2.5-7B\ndtype: bfloat16\nper_device_train_batch_size: 2\n"
               "gradient_accumulation_steps: 4\ngradient_checkpointing: false\nuse_peft: true\nlora_target_modules: "
               "all-linear\n");
  const ResolvedScenario job =
      resolved("", folder.write("job.yaml", "trainer: sft.yaml\naccelerate: launch.yaml\nmachine: a100-sxm-80gb\n"));
  CHECK(job.scenario.global_batch() == 32);
  CHECK(job.scenario.zero_stage == 2);
  CHECK(job.scenario.seq_len == 1024);
  CHECK(job.scenario.recompute == Recompute::none);
  CHECK(job.scenario.lora_rank == 16);
  CHECK(job.scenario.lora_targets == std::vector<std::string>{"all"});
  CHECK(mentions(job.warnings, "grad_accum = 4 overrides 1"));
}
