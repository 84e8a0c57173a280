// The files of accelerate, LLaMA-Factory, axolotl and TRL as sources of scenario keys. Everything here throws
// InputError.
#pragma once

#include <string>

#include "base/units.hpp"
#include "model/resolution/settings.hpp"

namespace rankcast {

bool is_accelerate_config(const Value& document);
bool is_trainer_config(const Value& document);

/// What is settled before such a file is read.
struct JobSoFar {
  const Settings& settings;
  Count gpus_per_node;
};

FoundSettings read_accelerate_config(const Value& document, const std::string& file, const JobSoFar& job);
FoundSettings read_trainer_config(const Value& document, const std::string& file, const JobSoFar& job);

}  // namespace rankcast
