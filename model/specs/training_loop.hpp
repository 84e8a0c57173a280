// What the loop around the model does in a step.
#pragma once

#include <cstdint>

#include "model/scenario.hpp"

namespace rankcast {

/// The frozen model that an objective compares with, in a second forward pass.
enum class ReferenceModel : std::uint8_t { none, own_copy, adapters_off };

struct TrainingLoop {
  Count sequences_in_sample = 1;
  ReferenceModel reference = ReferenceModel::none;
  bool no_sync = false;  // gradients stay whole until the last micro-batch
};

inline TrainingLoop training_loop(const Scenario& job) {
  TrainingLoop loop{.no_sync = job.no_sync};
  if (job.objective == Objective::dpo) {  // trl/trainer/dpo_trainer.py: a chosen and a rejected answer
    loop.sequences_in_sample = 2;
    loop.reference = job.lora_rank > 0 ? ReferenceModel::adapters_off : ReferenceModel::own_copy;
  }
  return loop;
}

}  // namespace rankcast
