// Every mechanism's program passes the checker, and its master weights cover the model.
#include <map>

#include "program/check.hpp"
#include "support/catch.hpp"
#include "support/written_scenario.hpp"

namespace rankcast::testing {
namespace {

/// Odd sizes, so that shards are padded; buckets and limits small enough to bind.
constexpr std::string_view kSmallJob = R"(
  machine: h100-sxm, gpus: 4, seq_len: 16, grad_accum: 3,
  model: {model_type: llama, hidden_size: 48, intermediate_size: 70, num_hidden_layers: 4, num_attention_heads: 4,
          num_key_value_heads: 2, vocab_size: 203, tie_word_embeddings: true},
  deepspeed: {zero_optimization: {reduce_bucket_size: 5000, sub_group_size: 4000, stage3_prefetch_bucket_size: 4000,
    stage3_param_persistence_threshold: 50, stage3_max_live_parameters: 12000, stage3_max_reuse_distance: 9000}})";

constexpr std::string_view kMixtral = "model: {model_type: mixtral, num_local_experts: 4, num_experts_per_tok: 2}";

/// Shards of 1 MiB and more, which is the least that goes to NVMe.
constexpr std::string_view kSwappedJob = R"(
  gpus: 2, zero_stage: 3, nvme_path: /nvme, model: {hidden_size: 1024, intermediate_size: 2048, num_hidden_layers: 2},
  deepspeed: {zero_optimization: {sub_group_size: 2000000, stage3_prefetch_bucket_size: 3000000,
    stage3_max_live_parameters: 8000000, stage3_param_persistence_threshold: 2000}})";

std::string zero_keys(std::string_view keys) { return "deepspeed: {zero_optimization: {" + std::string(keys) + "}}"; }

void require_masters_cover_model(const Scenario& scenario, const ProgramSet& program_set) {
  std::map<ParameterId, std::vector<bool>> covered;
  for (const Program& program : program_set.programs) {
    for (const WeightLocation& location : program.weights) {
      std::vector<bool>& elements = covered.try_emplace(location.parameter, location.slice.whole).first->second;
      for (Count index = 0; index < location.values.elements.scale; ++index) {
        const Count place = location.slice.locate(location.first + index);
        if (place < location.slice.whole) elements[place] = true;
      }
    }
  }
  for (ParameterId id = 0; id < std::ssize(scenario.model->parameters); ++id) {
    const Parameter& parameter = scenario.model->parameters[id];
    REQUIRE(std::count(covered[id].begin(), covered[id].end(), true) ==
            (parameter.trainable ? parameter.elements() : 0));
  }
}

void check_sound(std::string_view runtime, std::string_view base, std::string_view variation) {
  INFO(runtime << ", " << base << ", " << variation);
  const Scenario scenario = written_scenario({kSmallJob, runtime, base, variation});
  const ProgramSet program_set = lower(scenario, RankDetail::every_rank);
  for (const std::string& fault : check_programs(program_set)) FAIL_CHECK(fault);
  if (scenario.runtime == Runtime::native && scenario.model->hidden < 100)
    require_masters_cover_model(scenario, program_set);
}

void check_sound_in_both(std::string_view base, std::initializer_list<std::string> variations) {
  for (const std::string& variation : variations) {
    for (const char* runtime : {"runtime: torch", "runtime: native"}) check_sound(runtime, base, variation);
  }
}

}  // namespace

TEST_CASE("every stage is sound in every layout") {
  for (const char* stage : {"zero_stage: 0", "zero_stage: 1", "zero_stage: 2", "zero_stage: 3"}) {
    check_sound_in_both(
        stage, {"gpus: 1", "gpus: 3", "grad_accum: 1", "precision: fp32", "precision: bf16_pure", "param_groups: decay",
                "param_groups: single", "recompute: full", "overlap_comm: true", "overlap_comm: false", "tp: 2",
                "cp: 2, cp_kind: ulysses", "lora_rank: 2", std::string(kMixtral), std::string(kMixtral) + ", ep: 2"});
    for (const char* variation : {"precision: fp16", "optimizer: adamw_foreach", "optimizer: sgd", "objective: dpo",
                                  "lora_rank: 2, base_bits: 4"}) {
      check_sound("runtime: torch", stage, variation);
    }
  }
}

TEST_CASE("stages 0 and 1 are sound in a pipeline") {
  for (const char* stage : {"zero_stage: 0, pp: 2, grad_accum: 4", "zero_stage: 1, pp: 2, grad_accum: 4"}) {
    check_sound_in_both(stage, {"precision: bf16", "precision: fp32", "tp: 2"});
  }
  check_sound_in_both("zero_stage: 1, pp: 2", {"grad_dtype: fp32", "offload_optimizer: cpu"});
}

TEST_CASE("every way of reducing in stages 1 and 2 is sound") {
  for (const char* base : {"zero_stage: 1", "zero_stage: 2", "zero_stage: 1, overlap_comm: true",
                           "zero_stage: 2, overlap_comm: true", "zero_stage: 2, offload_optimizer: cpu",
                           "zero_stage: 2, offload_optimizer: cpu, overlap_comm: true, pin_memory: false",
                           "zero_stage: 1, offload_optimizer: cpu, grad_dtype: fp32"}) {
    check_sound_in_both(base, {zero_keys("reduce_scatter: false"), zero_keys("contiguous_gradients: false"),
                               zero_keys("use_multi_rank_bucket_allreduce: false"),
                               zero_keys("round_robin_gradients: true"), "deepspeed: {communication_data_type: fp32}",
                               "ep: 2, moe: {num_experts: 4, every: 2, max_group_size: 8000}"});
  }
}

TEST_CASE("every way of gathering and reducing in stage 3 is sound") {
  for (const char* base : {"zero_stage: 3", "zero_stage: 3, overlap_comm: false, recompute: full, zero_init: false",
                           "zero_stage: 3, offload_optimizer: cpu, offload_param: cpu"}) {
    check_sound_in_both(
        base,
        {"gpus: 1", "gpus: 3", "grad_dtype: fp32", "offload_param: cpu", zero_keys("reduce_scatter: false"),
         zero_keys("contiguous_gradients: false"), zero_keys("zero_hpz_partition_size: 2"),
         zero_keys("stage3_allgather_sequential: true"), zero_keys("stage3_use_all_reduce_for_fetch_params: true"),
         zero_keys("stage3_max_reuse_distance: 0, stage3_param_persistence_threshold: 0"),
         zero_keys("stage3_module_granularity_threshold: 3000"),
         zero_keys("stage3_gather_16bit_weights_on_model_save: true"), "deepspeed: {communication_data_type: fp32}"});
    check_sound(
        "runtime: torch", base,
        "machine: {gpu: h100-sxm, gpus_per_node: 2}, " +
            zero_keys("zero_quantized_weights: true, zero_quantized_gradients: true, zero_hpz_partition_size: 2"));
    check_sound("runtime: torch", base, "lora_rank: 2, " + zero_keys("zero_quantized_nontrainable_weights: true"));
  }
  check_sound_in_both("zero_stage: 3", {"shard_group: 2",
                                        "gpus: 8, shard_group: 4, machine: {gpu: h100-sxm, gpus_per_node: 2}, " +
                                            zero_keys("mics_hierarchical_params_gather: true"),
                                        zero_keys("stage: 3, offload_optimizer: {device: cpu, ratio: 0.5}")});
}

TEST_CASE("swapping to NVMe is sound") {
  check_sound_in_both(kSwappedJob,
                      {"offload_optimizer: nvme", zero_keys("offload_param: {device: nvme, max_in_cpu: 0}"),
                       "gpus: 1, lora_rank: 2, " + zero_keys("offload_param: {device: nvme, buffer_count: 2}"),
                       zero_keys("offload_optimizer: {device: nvme, pipeline_read: true, buffer_count: 8}"),
                       "recompute: full, " +
                           zero_keys("offload_param: {device: nvme, max_in_cpu: 4000000}, offload_optimizer: {device: "
                                     "nvme, pipeline_read: true, pipeline_write: true, buffer_count: 12}")});
}

}  // namespace rankcast::testing
