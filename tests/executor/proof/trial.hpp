// Trains a scenario on the first ranks of this job, and judges the result against one plain process.
//
// Every rank must make the same calls. Results reach rank 0, and only there does judging assert anything.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "model/scenario.hpp"
#include "worker/measurement.hpp"

namespace rankcast::proof {

bool is_judge();

/// `keys` is the inside of a YAML map. Its `model` is one of the tiny llama, mistral, qwen2, qwen3, gpt2, mixtral and
/// qwen3_moe here, or a config. `zero` holds members of DeepSpeed's zero_optimization, whose sizes are otherwise small
/// enough for these models to fill several buckets.
Scenario scenario_of(const std::string& keys);

struct TrialOptions {
  Count steps = 3;
  bool repeat_batch = false;
  std::function<void(Program&)> mutate;
  std::chrono::milliseconds collective_delay{};
};

struct Trial {
  Scenario scenario;
  std::vector<RankMeasurement> ranks;
  std::vector<double> losses;
  std::vector<std::vector<float>> weights;  // by parameter; empty for a frozen one
  float disagreement = 0;                   // between ranks' copies of a weight
};

Trial run_trial(const Scenario& scenario, const TrialOptions& options = {});

/// How the trial's losses and weights differ from those of one process on the same micro-batches; empty if they don't.
std::string training_faults(const Trial& trial);

/// Trains it, and checks its program, its losses and weights, and each rank's bytes against the simulator's.
Trial prove(const std::string& keys);

}  // namespace rankcast::proof
