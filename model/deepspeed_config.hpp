// The settings of a DeepSpeed config that bear on memory or time, with DeepSpeed 0.19's defaults. Sizes count
// elements. Settings that have a scenario key (stage, precision, batch, offload devices) are in Scenario alone.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.hpp"
#include "base/units.hpp"
#include "base/value.hpp"

namespace rankcast {

struct ParameterOffloadConfig {
  Count buffer_count = 5;
  Count buffer_size = 100'000'000;
  Count max_in_cpu = 1'000'000'000;
};

struct OptimizerOffloadConfig {
  Count buffer_count = 4;
  bool pipeline_read = false;
  bool pipeline_write = false;
  double ratio = 1.0;
};

struct AioConfig {
  Bytes block_size = kMiB;
  Count queue_depth = 8;
  Count intra_op_parallelism = 1;
};

struct DeepSpeedConfig {
  Count reduce_bucket_size = 500'000'000;
  bool contiguous_gradients = true;
  bool reduce_scatter = true;
  bool use_multi_rank_bucket_allreduce = true;
  bool round_robin_gradients = false;

  Count sub_group_size = 1'000'000'000;
  Count prefetch_bucket_size = 50'000'000;
  Count param_persistence_threshold = 100'000;
  Count model_persistence_threshold = std::numeric_limits<Count>::max();
  Count max_live_parameters = 1'000'000'000;
  Count max_reuse_distance = 1'000'000'000;
  Count module_granularity_threshold = 0;
  bool gather_16bit_weights_on_model_save = false;
  bool allgather_sequential = false;
  bool use_all_reduce_for_fetch_params = false;
  std::vector<std::string> leaf_classes{"MixtralSparseMoeBlock", "Qwen2MoeSparseMoeBlock", "Qwen3MoeSparseMoeBlock"};
  std::vector<std::string> leaf_names;
  std::vector<std::string> leaf_name_suffixes;

  Count hpz_partition_size = 1;
  bool quantized_weights = false;
  bool quantized_nontrainable_weights = false;
  bool quantized_gradients = false;
  bool loco = false;
  bool mics_hierarchical_params_gather = false;

  ParameterOffloadConfig offload_param;
  OptimizerOffloadConfig offload_optimizer;
  AioConfig aio;

  std::optional<DType> communication_dtype;  // absent: the model's
  bool check_grad_overflow = true;           // in bf16; fp16 always checks
  bool half_master_weights = false;          // masters and their gradients take 2 bytes
  bool half_optimizer_states = false;
  bool data_before_expert_parallelism = false;
  bool synchronized_timers = true;

  // The user's config as read, so that a tuned copy keeps every other key. Those may be secrets, and go nowhere else.
  Value written;
  unsigned permissions = 0600;  // of the file that it came from
};

}  // namespace rankcast
