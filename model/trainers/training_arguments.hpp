// What LLaMA-Factory, axolotl and TRL share: the arguments of the transformers Trainer, and PEFT's.
#pragma once

#include <string_view>

#include "model/trainers/foreign_file.hpp"
#include "model/trainers/trainers.hpp"

namespace rankcast {

void read_training_arguments(ForeignFile& file, Count fsdp_version, const JobSoFar& job);

void take_optimizer(ForeignFile& file, std::string_view path);
void take_muon(ForeignFile& file, std::string_view path);
void take_attention(ForeignFile& file, std::string_view path);
void take_liger(ForeignFile& file, std::string_view path);
void take_lora_targets(ForeignFile& file, std::string_view path);
void take_quantisation(ForeignFile& file);
/// With lora_dropout, which all spell alike. The arguments are the tool's names for PEFT's.
void take_adapter_options(ForeignFile& file, std::string_view modules_to_save, std::string_view use_dora,
                          std::string_view target_parameters);
void take_load_dtype(ForeignFile& file, std::string_view path);

/// `path` names DPO, KTO or one of their kin.
void take_preference_method(ForeignFile& file, std::string_view path);
void take_generated_length(ForeignFile& file, std::string_view prompt_path, std::string_view completion_path);

struct GenerationKeys {
  const char* engine;  // the whole path of vLLM's gpu_memory_utilization
  double usual_share;
  const char* sleep;
  double usual_beta = 0;
  bool colocates = true;  // unless vllm_mode says otherwise
};
/// GRPO, whose keys start with `block`.
void read_generation(ForeignFile& file, const std::string& block, const GenerationKeys& keys);

/// Neither DeepSpeed nor FSDP is asked for, so nothing makes an fp32 copy of weights that were loaded in bf16.
bool trains_under_ddp(const ForeignFile& file, const JobSoFar& job);

void read_llama_factory(ForeignFile& file, const JobSoFar& job);
void read_axolotl(ForeignFile& file, const JobSoFar& job);
void read_swift(ForeignFile& file, const JobSoFar& job);
void read_trl(ForeignFile& file, const JobSoFar& job);

}  // namespace rankcast
