// Seeded jobs to search and to advise on.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <string>

#include "search/space.hpp"
#include "support/random_scenario.hpp"

namespace rankcast::search {

/// RANKCAST_SEARCH_ROUNDS multiplies the number of random problems.
inline int rounds(int usual) {
  const char* more = std::getenv("RANKCAST_SEARCH_ROUNDS");
  return usual * (more == nullptr ? 1 : static_cast<int>(std::strtol(more, nullptr, 10)));
}

/// The dice's models are so small that launches and the CUDA context would hide a bound that is too high.
inline Value widened(const std::string& keys) {
  Value wide = parse_json(keys);
  Value& model = wide["model"];
  const auto multiply = [&](Count factor, std::initializer_list<const char*> sizes) {
    for (const char* key : sizes) {
      if (model.find(key) != nullptr) model[key] = factor * model.at(key).as_integer();
    }
  };
  multiply(64, {"hidden_size", "n_embd", "intermediate_size", "moe_intermediate_size", "vocab_size"});
  // FlashAttention takes heads of at most 256 dimensions.
  multiply(8, {"num_attention_heads", "num_key_value_heads", "n_head", "head_dim"});
  wide["seq_len"] = 1024;
  if (wide.at("offload_param") == "nvme") wide["offload_param"] = "cpu";  // its shards would outgrow the swap buffers
  return wide;
}

/// A random job with all that a search chooses left open, on GPUs so small that only some plans fit.
inline ScenarioInputs random_problem(std::uint64_t seed) {
  Value keys = widened(testing::ScenarioDice(seed).roll().keys);
  for (const std::string_view key : searched_keys()) keys.erase(key);
  for (const char* key : {"deepspeed", "nvme_path", "cp_kind", "zero_init", "nodes"}) keys.erase(key);
  keys["gpus"] = seed % 3 == 0 ? 2 : 4;
  keys["global_batch"] = seed % 2 == 0 ? 4 : 8;
  const Count parameters = parameter_count(*ScenarioInputs({.keys = keys}).model());
  keys["machine"]["device.memory_mib"] = 2048 + parameters * static_cast<Count>(6 + seed % 5 * 3) / kMiB;
  return ScenarioInputs({.keys = keys});
}

/// ZeRO-2 with DeepSpeed's MoE layers, whose ranks differ most, on GPUs that hold about what it needs without offload.
inline Value expert_problem(std::uint64_t seed) {
  const auto pick = [&](std::uint64_t divisor, std::uint64_t choices) {
    return static_cast<Count>(seed / divisor % choices);
  };
  Value keys = parse_json(R"({"model": {"model_type": "gpt2", "n_embd": 2048, "n_head": 16, "n_layer": 4},
      "gpus": 4, "global_batch": 8, "seq_len": 512, "zero_stage": 2, "cp": 1, "machine": {"gpu": "a100-sxm-40gb"}})");
  keys["moe.num_experts"] = 4 + 4 * pick(1, 2);
  keys["ep"] = 2 + 2 * pick(2, 2);
  const Count parameters = parameter_count(*ScenarioInputs({.keys = keys}).model());
  keys["machine"]["device.memory_mib"] = 4096 + parameters * (5 + pick(1, 3)) / kMiB;
  return keys;
}

}  // namespace rankcast::search
