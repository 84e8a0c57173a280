#include "model/specs/training_loop.hpp"

namespace rankcast {

TrainingLoop training_loop(const Scenario& job) {
  TrainingLoop loop{.no_sync = job.no_sync};
  if (job.objective == Objective::dpo) {  // trl/trainer/dpo_trainer.py: a chosen and a rejected answer
    loop.sequences_in_sample = 2;
    loop.reference = job.lora_rank > 0 ? ReferenceModel::adapters_off : ReferenceModel::own_copy;
  }
  return loop;
}

}  // namespace rankcast
