#include "api/measuring/validate_torch.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "api/planning/simulate.hpp"
#include "base/document.hpp"
#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/system_figures.hpp"
#include "machine/machine.hpp"

namespace rankcast {
namespace {

/// The values that python/rankcast_torch can train with, for the keys where those are not all.
constexpr const char* kTrainableValues = R"(
framework: [ddp, fsdp1, fsdp2, deepspeed]
offload_optimizer: [none, cpu]
offload_param: [none, cpu]
tp: [1]
pp: [1]
cp: [1]
ep: [1]
precision: [bf16, fp16, fp32, bf16_pure]
attention: [sdpa, flash, flash3, eager]
kernels: [eager]
loss: [hf]
recompute: [none, full]
activation_offload: [false]
tiled_mlp: [false]
optimizer: [adamw_fused, adamw_foreach, adamw_loop]
base_bits: [16]
packing: [false]
images: [0]
objective: [lm]
training_loop: [plain]
padded: [false]
lora_experts: [false]
dora: [false]
modules_to_save: [none]
)";

void require_trainable(const Scenario& scenario) {
  const auto refuse = [](std::string key, std::string value, const std::string& remedy) {
    throw InputError({"", std::move(key), std::move(value), "validate --runtime torch cannot train this",
                      remedy + ", or record your own script with rankcast.probe and give its file as --measured"});
  };
  const Value keys = to_value(scenario);
  const Value trainable = parse_yaml(kTrainableValues, "");
  for (const auto& [key, values] : trainable.members()) {
    if (std::ranges::count(values.items(), keys.at(key)) > 0) continue;
    refuse(key, shown(keys.at(key)), "Use " + shown(values.items().front()));
  }
  for (const char* key : {"load_dtype", "autocast", "adapter_dtype"}) {
    if (!keys.at(key).is_null()) refuse(key, shown(keys.at(key)), "Leave it out");
  }
  if (scenario.lora_dropout > 0) refuse("lora_dropout", shown(scenario.lora_dropout), "Use 0");
  if (!scenario.lengths.is_null()) refuse("lengths", "", "Leave it out");
  const MoeSettings& moe = scenario.moe;
  if (moe.num_experts > 0) refuse("moe.num_experts", std::to_string(moe.num_experts), "Use a model that has experts");
  if (moe.capacity_factor) refuse("moe.capacity_factor", shown(*moe.capacity_factor), "Leave it out");
  for (const Unmodelled& setting : scenario.unmodelled) refuse(setting.setting, "", "Leave it out");
}

bool needs_fake_group(const Scenario& scenario, const TorchWorker& worker) {
  return scenario.gpus > worker.most_ranks();
}

/// A GPU refuses what it cannot hold, but a host that runs out of memory takes other programs down.
std::optional<Shortage> host_shortage(const ResolvedScenario& resolved, const TorchWorker& worker) {
  const Simulation simulation = simulate(resolved);
  const PhaseMemory& step = simulation.worst_rank().phases[static_cast<std::size_t>(Phase::steady_step)];
  const Count ranks = needs_fake_group(resolved.scenario, worker) ? 1 : resolved.scenario.gpus;
  const Bytes process = simulation.worst_rank().phases[static_cast<std::size_t>(Phase::start)].host;
  Footprint needed;
  needed.host = ranks * (worker.backend() == BackendKind::cpu ? step.reserved + step.host - std::min(process, step.host)
                                                              : step.host);
  return find_shortage(needed, {0, available_host_bytes(), 0});
}

Value torch_job(const NamedScenario& named, const TorchWorker& worker, int threads) {
  const Scenario& scenario = named.resolved.scenario;
  const bool fake = needs_fake_group(scenario, worker);
  // A rank that runs alone still gets only its share of the cores.
  const Count sharers = fake ? std::min(scenario.gpus, scenario.gpus_per_node) : scenario.gpus;
  return Value::object({{"scenario", to_value(scenario)},
                        {"config", scenario.model->config},
                        {"deepspeed", scenario.spec().has_zero_config() ? to_deepspeed_config(scenario) : Value()},
                        {"has_experts", has_experts(*scenario.model)},
                        {"vocabulary", scenario.model->vocab},
                        {"fake_group", fake},
                        {"threads", threads > 0 ? threads : std::max<Count>(1, usable_cores() / sharers)},
                        {"registers_host_memory", named.registers_host_memory}});
}

void take_job_event(const Value& event, const TorchWorker& worker, MeasuredScenario& measured, Validation& validation) {
  if (event.find("ranks") != nullptr) {
    (validation.backend = event.at("backend"))["runtime"] = "torch";
    measured.runs.emplace_back(measured_run_from(event)).fake_group =
        needs_fake_group(measured.resolved.scenario, worker);
    return;
  }
  const bool failed = event.find("error") != nullptr;
  const bool told = std::ranges::count(validation.not_run, measured.name, &JobNotRun::name) > 0;
  if (told || (!failed && (event.find("lacks") == nullptr || !measured.runs.empty()))) return;
  validation.not_run.push_back({measured.name, event.at(failed ? "error" : "lacks").as_text(), failed,
                                failed ? event.at("details").as_text() : ""});
}

}  // namespace

ResolvedScenario resolve_for_torch(ScenarioRequest request, BackendKind backend) {
  request.keys["runtime"] = "torch";
  if (request.defaults.at("gpus").is_null()) request.defaults["gpus"] = 1;
  if (backend == BackendKind::cpu) request.defaults["machine"] = "cpu";
  ResolvedScenario resolved = resolve_scenario(request);
  require_trainable(resolved.scenario);
  return resolved;
}

std::vector<MeasuredScenario> train_with_torch(const std::vector<NamedScenario>& scenarios, const TorchWorker& worker,
                                               const ValidationRequest& request, Validation& validation,
                                               const RunProgress& progress) {
  std::vector<MeasuredScenario> measured;
  std::vector<Value> round;
  for (const NamedScenario& named : scenarios) {
    validation.shortage = host_shortage(named.resolved, worker);
    if (validation.shortage) {
      validation.too_large = named.name;
      return {};
    }
    measured.push_back({named.name, named.resolved});
    round.push_back(torch_job(named, worker, request.workers.threads));
  }
  const Count runs = request.repeats * std::ssize(round);
  const Value asked = Value::object({{"kind", "train"},
                                     {"jobs", Value::list(round)},
                                     {"repeats", request.repeats},
                                     {"steps", request.steps},
                                     {"seconds", request.seconds}});
  worker.serve(asked, 1, [&](const Value& event) {
    const Count run = event.at("run").as_integer();
    MeasuredScenario& each = measured.at(run % measured.size());
    if (progress) progress(static_cast<double>(run) / static_cast<double>(runs), each.name);
    take_job_event(event, worker, each, validation);
  });
  std::erase_if(measured, [](const MeasuredScenario& each) { return each.runs.empty(); });
  if (measured.empty() && !validation.any_failed()) {
    const JobNotRun& first = validation.not_run.front();
    throw InputError({.key = first.name,
                      .problem = fmt::format("cannot be run with {}: {}", worker.python(), first.reason),
                      .remedy = "Install it there, or choose another --python or --framework"});
  }
  return measured;
}

}  // namespace rankcast
