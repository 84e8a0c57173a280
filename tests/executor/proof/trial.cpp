#include "trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>

#include <fmt/core.h>

#include "base/document.hpp"
#include "executor/training.hpp"
#include "executor/weights.hpp"
#include "hostile_backend.hpp"
#include "lowering/lower.hpp"
#include "model/resolve.hpp"
#include "program/check.hpp"
#include "simulator/simulate.hpp"
#include "support/catch.hpp"

namespace rankcast::proof {
namespace {

// With its usual epsilon, Adam takes the same step whatever the scale of a gradient, which would hide a missing
// division by the number of ranks. This one is as large as the gradients.
constexpr float kRevealingEpsilon = 1e-2F;

struct Ranks {
  Job job{RANKCAST_MPI_MODULE};
  HostileBackend backend{job};
};

Ranks& ranks() {
  static Ranks shared;
  return shared;
}

Value yaml_map(const std::string& inside) { return parse_yaml("{" + inside + "}", "a test"); }

void overlay(Value& base, const Value& changes) {
  for (const auto& [key, value] : changes.members()) base[key] = value;
}

/// Sizes are odd where the layouts allow it, so that shards need padding.
Value tiny_config(const std::string& family) {
  if (family == "gpt2") {
    return yaml_map(
        "model_type: gpt2, vocab_size: 67, n_embd: 24, n_layer: 2, n_head: 4, n_positions: 16, attn_pdrop: 0, "
        "resid_pdrop: 0, embd_pdrop: 0, initializer_range: 0.1");
  }
  Value config = yaml_map(
      "vocab_size: 67, hidden_size: 24, intermediate_size: 44, num_hidden_layers: 2, num_attention_heads: 4, "
      "num_key_value_heads: 2, head_dim: 6, initializer_range: 0.1, tie_word_embeddings: false");
  config["model_type"] = family;
  const std::map<std::string, std::string> changes{
      {"mistral", "sliding_window: 5"},
      {"qwen2", "tie_word_embeddings: true"},
      {"mixtral", "num_local_experts: 12, num_experts_per_tok: 2, intermediate_size: 12"},
      {"qwen3_moe", "num_experts: 4, num_experts_per_tok: 2, moe_intermediate_size: 12, norm_topk_prob: false"}};
  if (changes.contains(family)) overlay(config, yaml_map(changes.at(family)));
  return config;
}

/// DeepSpeed's stage 0 on one rank is the bare model and optimizer.
Scenario plain_twin(const Scenario& scenario) {
  Value keys = Value::object({{"runtime", "native"}, {"machine", "cpu"}, {"gpus", 1}, {"precision", "fp32"}});
  const Value all = to_value(scenario);
  for (const char* key : {"model", "seq_len", "micro_batch", "global_batch", "lr", "betas", "weight_decay", "grad_clip",
                          "param_groups", "lora_rank", "lora_targets", "moe"}) {
    if (all.find(key) != nullptr) keys[key] = all.at(key);
  }
  return resolve_scenario({.keys = keys}).scenario;
}

Trial cached_trial(const Scenario& scenario, Count steps) {
  static std::map<std::string, Trial> known;
  const std::string key = to_json(Value::list({to_value(scenario), steps}));
  if (!known.contains(key)) known[key] = run_trial(scenario, {.steps = steps});
  return known.at(key);
}

/// This rank's measurement, then its pieces of each parameter.
std::vector<std::string> train_own_rank(const Scenario& scenario, const TrialOptions& options) {
  Program program = lower_rank(scenario, ranks().job.rank());
  for (Kernel& each : program.kernels) {
    if (auto* update = std::get_if<kernel::OptimizerUpdate>(&each)) update->epsilon = kRevealingEpsilon;
  }
  if (options.mutate) options.mutate(program);
  HostileBackend& backend = ranks().backend;
  backend.delay = options.collective_delay;
  Interpreter interpreter(program, backend, {.seed = 7, .repeat_batch = options.repeat_batch},
                          disk_options_of(scenario));
  try {
    std::vector messages{to_json(to_value(train(interpreter, backend, options.steps)))};
    for (ParameterId id = 0; id < std::ssize(scenario.model->parameters); ++id) {
      messages.push_back(pack_parameter(interpreter, id));
    }
    return messages;
  } catch (const std::exception& error) {
    // The other ranks may be waiting for this one; mpirun ends them.
    std::fprintf(stderr, "rank %d: %s\n%s\n", program.rank, error.what(), to_json(to_value(scenario)).c_str());
    std::_Exit(1);
  }
}

/// What training added to each weight. A start that is rounded to 16 bits is then no difference.
std::vector<std::vector<float>> updates_of(const Trial& trial) {
  Scenario untrained = trial.scenario.precision == Precision::fp32 ? plain_twin(trial.scenario) : trial.scenario;
  untrained.lr = untrained.grad_clip = 0;
  untrained.micro_batch = untrained.grad_accum = 1;
  std::vector<std::vector<float>> updates = cached_trial(untrained, 1).weights;
  for (std::size_t id = 0; id < updates.size(); ++id) {
    std::ranges::transform(trial.weights[id], updates[id], updates[id].begin(), std::minus());
  }
  return updates;
}

double distance(const std::vector<float>& one, const std::vector<float>& other) {
  double squares = 0;
  for (std::size_t i = 0; i < one.size(); ++i) squares += std::pow(double{one[i]} - other[i], 2);
  return std::sqrt(squares);
}

std::string weight_faults(const Trial& trial, const Trial& plain) {
  const auto found = updates_of(trial);
  const auto expected = updates_of(plain);
  if (!is_judge()) return {};
  const bool exact = trial.scenario.precision == Precision::fp32;
  const Architecture& model = *trial.scenario.model;
  std::string faults;
  double error = 0;
  double update = 0;
  for (std::size_t id = 0; id < found.size(); ++id) {
    const double own_error = distance(found[id], expected[id]);
    const double own_update = distance(expected[id], std::vector<float>(expected[id].size()));
    error = std::hypot(error, own_error);
    update = std::hypot(update, own_update);
    if (!exact || own_error <= 0.01 * own_update + 1e-6 || faults.size() > 400) continue;
    faults += fmt::format("{}.{} is off by {:.3g} after an update of {:.3g}\n",
                          path_of(model.modules, model.parameters[id].module), model.parameters[id].name, own_error,
                          own_update);
  }
  const double allowed = exact ? 0.01 : 0.05;
  if (error < allowed * update) return faults;
  return faults + fmt::format("the weights are off by {:.3g} after an update of {:.3g}\n", error, update);
}

void check_against_simulator(const Trial& trial, const ProgramSet& program_set) {
  SimulationOptions options;
  for (const RankMeasurement& rank : trial.ranks) options.recorded_counts.push_back(rank.last_step.counts);
  std::size_t compared = 0;
  for (const RankPrediction& predicted : simulate(program_set, *trial.scenario.machine, options).ranks) {
    for (const Rank id : predicted.ids) {
      const auto shown = [id](const RankUsage& usage) {
        return to_json(to_value(RankMeasurement{id, {}, {usage}}).at("usage"));
      };
      CHECK(shown(trial.ranks[id].last_step.usage) == shown(predicted.usage));
      ++compared;
    }
  }
  CHECK(compared == trial.ranks.size());
}

}  // namespace

bool is_judge() { return ranks().job.rank() == 0; }

Scenario scenario_of(const std::string& keys) {
  Value all = yaml_map(
      "runtime: native, machine: cpu, model: llama, gpus: 1, precision: fp32, seq_len: 8, micro_batch: 2, lr: 0.02, "
      "weight_decay: 0.1, grad_clip: 0, param_groups: decay");
  overlay(all, yaml_map(keys));
  if (all.at("model").is_text()) all["model"] = tiny_config(all.at("model").as_text());
  overlay(all["model"], all.at("config"));
  if (all.find("framework") == nullptr) {
    Value zero = yaml_map(
        "reduce_bucket_size: 2500, stage3_prefetch_bucket_size: 1500, stage3_param_persistence_threshold: 30, "
        "stage3_max_reuse_distance: 2000, sub_group_size: 1500");
    overlay(zero, all.at("zero"));
    all["deepspeed"]["zero_optimization"] = zero;
  }
  all["nvme_path"] = std::filesystem::temp_directory_path().string();
  all.erase("zero");
  all.erase("config");
  return resolve_scenario({.keys = all}).scenario;
}

Trial run_trial(const Scenario& scenario, const TrialOptions& options) {
  Job& job = ranks().job;
  REQUIRE(scenario.gpus <= job.size());
  const std::vector<Parameter>& parameters = scenario.model->parameters;
  const std::vector<std::string> own =
      job.rank() < scenario.gpus ? train_own_rank(scenario, options) : std::vector<std::string>(1 + parameters.size());
  Trial trial{scenario, {}, std::vector<double>(options.steps)};
  for (const std::string& text : job.gather(own.front())) {
    if (text.empty()) continue;
    trial.ranks.push_back(rank_measurement_from(parse_json(text)));
    for (Count step = 0; step < options.steps; ++step) trial.losses[step] += trial.ranks.back().steps[step].loss;
  }
  for (std::size_t id = 0; id < parameters.size(); ++id) {
    const Count elements = parameters[id].trainable && is_judge() ? parameters[id].elements() : 0;
    AssembledParameter whole = assemble_parameter(elements, job.gather(own[1 + id]));
    trial.weights.push_back(std::move(whole.values));
    trial.disagreement = std::max(trial.disagreement, whole.disagreement);
  }
  return trial;
}

std::string training_faults(const Trial& trial) {
  const Trial plain = cached_trial(plain_twin(trial.scenario), std::ssize(trial.losses));
  std::string faults = weight_faults(trial, plain);
  const double allowed = trial.scenario.precision == Precision::fp32 ? 1e-4 : 0.02;
  for (std::size_t step = 0; step < plain.losses.size(); ++step) {
    if (std::abs(trial.losses[step] - plain.losses[step]) <= allowed) continue;
    faults += fmt::format("step {} has loss {:.6f}, not {:.6f}\n", step + 1, trial.losses[step], plain.losses[step]);
  }
  if (trial.disagreement > 1e-6) faults += fmt::format("copies of a weight differ by {}\n", trial.disagreement);
  return faults;
}

Trial prove(const std::string& keys) {
  INFO(keys);
  Scenario scenario;
  ProgramSet program_set;
  try {
    scenario = scenario_of(keys);
    program_set = lower(scenario, RankDetail::every_rank);
  } catch (const std::exception& error) {
    if (is_judge()) FAIL_CHECK(error.what());
    return {};
  }
  // An unsound program could hang the job.
  const std::vector<std::string> unsound = is_judge() ? check_programs(program_set) : std::vector<std::string>();
  for (const std::string& fault : unsound) FAIL_CHECK(fault);
  if (ranks().job.maximum(unsound.empty() ? 0 : 1) > 0) return {};

  Trial trial = run_trial(scenario);
  const std::string faults = training_faults(trial);
  if (!is_judge()) return trial;
  if (!faults.empty()) FAIL_CHECK(faults);
  check_against_simulator(trial, program_set);
  return trial;
}

}  // namespace rankcast::proof
