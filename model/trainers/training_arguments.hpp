// What LLaMA-Factory, axolotl and TRL share: the arguments of the transformers Trainer, and PEFT's.
#pragma once

#include <string_view>

#include "model/trainers/foreign_file.hpp"
#include "model/trainers/trainers.hpp"

namespace rankcast {

void read_training_arguments(ForeignFile& file, Count fsdp_version, const JobSoFar& job);

void take_optimizer(ForeignFile& file, std::string_view path);
void take_attention(ForeignFile& file, std::string_view path);
void take_liger(ForeignFile& file, std::string_view path);
void take_lora_targets(ForeignFile& file, std::string_view path);
void take_quantisation(ForeignFile& file);

/// Neither DeepSpeed nor FSDP is asked for, so nothing makes an fp32 copy of weights that were loaded in bf16.
bool trains_under_ddp(const ForeignFile& file, const JobSoFar& job);

void read_llama_factory(ForeignFile& file, const JobSoFar& job);
void read_axolotl(ForeignFile& file, const JobSoFar& job);
void read_trl(ForeignFile& file, const JobSoFar& job);

}  // namespace rankcast
