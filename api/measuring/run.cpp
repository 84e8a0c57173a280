#include "api/measuring/run.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <utility>

#include <fmt/core.h>

#include "api/planning/throughput.hpp"
#include "api/planning/usage.hpp"
#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/statistics.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "base/version.hpp"
#include "lowering/lower.hpp"
#include "model/scenario_keys.hpp"
#include "worker/launcher.hpp"

namespace rankcast {
namespace {

/// A worker with its libraries and scratch memory, before any tensor.
constexpr Bytes kWorkerProcessBytes = 32 * kMiB;

bool is_dump(std::string_view text) {
  constexpr std::size_t kMetadataBytes = 128;
  return text.substr(0, kMetadataBytes).find(R"("rankcast_format")") != std::string_view::npos;
}

/// The workers write the dump, by renaming a draft onto it.
void require_replaceable(const std::string& path) {
  if (path.empty()) return;
  const OutputFile checked(path, {"a dump that rankcast wrote", is_dump}, "--dump");
  if (is_file(path) && !permissions_of(path))
    throw InputError({.key = "--dump", .value = path, .problem = "is not a regular file", .remedy = "Name one"});
}

bool asks_for_nvme(const Scenario& scenario) {
  return scenario.offload_optimizer == Offload::nvme || scenario.offload_param == Offload::nvme;
}

/// Workers check this too, but a job of a thousand ranks must be refused before they are started.
std::optional<Shortage> shortage_on_this_machine(const ProgramSet& plan, const Scenario& scenario,
                                                 BackendKind backend) {
  std::vector<Footprint> by_program;
  by_program.reserve(plan.programs.size());
  for (const Program& program : plan.programs) by_program.push_back(footprint_of(program));
  Footprint needed;
  for (const std::int32_t program : plan.program_of_rank) {
    const Footprint& rank = by_program[program];
    needed.host += kWorkerProcessBytes + rank.host + (backend == BackendKind::cpu ? rank.device : 0);
    needed.nvme += rank.nvme;
  }
  return find_shortage(
      needed, {0, available_host_bytes(), asks_for_nvme(scenario) ? available_disk_bytes(scenario.nvme_path) : 0});
}

/// What the model's config asks for, and the executor trains without.
std::vector<std::string_view> unexecuted_features(const Architecture& model) {
  std::vector<std::string_view> features;
  const auto drops_out = [](const Block& block) { return block.residual_dropout > 0 || block.attention.dropout > 0; };
  if (model.embedding_dropout > 0 || std::ranges::any_of(model.blocks, drops_out)) features.emplace_back("dropout");
  const Value& rope_type = model.config.at("rope_parameters").at("rope_type");
  if (model.config.at("rope_scaling").is_object() || (rope_type.is_text() && rope_type.as_text() != "default")) {
    features.emplace_back("rope scaling");
  }
  if (has_experts(model)) features.emplace_back("a load-balancing loss");
  return features;
}

void take_answers(Run& run, const Value& result) {
  run.backend = result.at("backend");
  std::vector<std::string>& warnings = run.resolved.warnings;
  for (const Value& answer : result.at("ranks").items()) {
    if (const Value* measurement = answer.find("measurement")) run.ranks.push_back(rank_measurement_from(*measurement));
    if (const Value& shortage = answer.at("shortage"); shortage.is_object()) run.shortage = shortage_from(shortage);
    for (const Value& warning : answer.at("warnings").items()) {
      if (std::ranges::find(warnings, warning.as_text()) == warnings.end()) warnings.push_back(warning.as_text());
    }
  }
  const auto uses_nvme = [](const RankMeasurement& rank) {
    return rank.last_step.usage.tier_peaks[static_cast<std::size_t>(Tier::nvme)] > 0;
  };
  if (asks_for_nvme(run.resolved.scenario) && !run.shortage && std::ranges::none_of(run.ranks, uses_nvme)) {
    warnings.emplace_back(
        "Nothing went to NVMe: DeepSpeed keeps tensors in memory that are below 1 MiB or within max_in_cpu");
  }
  if (run.training.steps == 1) {
    warnings.emplace_back(
        "The figures are those of the first step, which differs from later ones; use --steps 2 or more");
  }
  if (!std::ranges::all_of(run.losses(), [](double loss) { return std::isfinite(loss); })) {
    warnings.emplace_back("The loss is not finite: training has diverged");
  }
}

/// The median, over the steps after warm-up, of some time of a step.
template <class Pick>
double typical_seconds(const Run& run, const RankMeasurement& rank, Pick pick) {
  std::vector<double> samples;
  for (const StepSample& step : std::span(rank.steps).subspan(run.warm_up_steps())) {
    samples.push_back(to_seconds(pick(step)));
  }
  return sample_median(samples);
}

Value measured_operations(const Run& run, const RankMeasurement& rank) {
  Value operations = Value::list();
  for (const KindSample& kind : rank.steps.back().by_kind) {
    const double seconds = typical_seconds(run, rank, [&](const StepSample& step) {
      const auto found = std::ranges::find(step.by_kind, kind.kind, &KindSample::kind);
      return found == step.by_kind.end() ? 0 : found->time;
    });
    operations.push_back(Value::object({{"kind", kind.kind}, {"calls", kind.calls}, {"time_s", seconds}}));
  }
  return operations;
}

Value measured_rank_value(const Run& run, const RankMeasurement& rank) {
  Value entry = Value::object({{"ids", Value::list({rank.rank})}});
  add_usage(entry, rank.last_step.usage);
  entry["peak_process_bytes"] = rank.peaks.process;
  entry["baseline_process_bytes"] = rank.peaks.baseline;
  entry["lifetime_tensor_bytes"] = rank.peaks.tensors;
  entry["pending_release_bytes"] = rank.peaks.pending;
  std::size_t section = 0;
  for (const char* key : {"forward_s", "backward_s", "optimizer_s"}) {
    entry["time"][key] = typical_seconds(run, rank, [&](const StepSample& step) { return step.section_time[section]; });
    ++section;
  }
  if (run.training.time_operations) entry["operations"] = measured_operations(run, rank);
  for (const std::vector<Count>& counts : rank.last_step.counts) {
    if (entry.at("counts").is_null()) entry["counts"] = Value::list();
    entry["counts"].push_back(Value::list_of(counts));
  }
  return entry;
}

void add_measurements(Value& document, const Run& run) {
  const Scenario& scenario = run.resolved.scenario;
  const std::vector<double> seconds = run.step_seconds();
  const double typical = sample_median(seconds);
  document["loss"] = Value::list_of(run.losses());
  document["step_time_s"] = typical;
  document["step_time_spread"] = relative_spread(seconds);
  document["step_times_s"] = Value::list_of(seconds);
  document["warm_up_steps"] = run.warm_up_steps();
  document["tokens_per_s_per_gpu"] = tokens_per_step(scenario) / typical / static_cast<double>(scenario.gpus);
  if (const auto skew = run.routing_skew()) document["routing_skew"] = *skew;
}

Value document_about(const Value& backend) {
  Value document = Value::object({{"format", kDocumentFormat}});
  for (const auto& [key, value] : backend.members()) document[key] = value;
  return document;
}

}  // namespace

std::vector<double> Run::losses() const {
  std::vector<double> sums(ranks.empty() ? 0 : training.steps);
  for (const RankMeasurement& rank : ranks) {
    for (std::size_t step = 0; step < sums.size(); ++step) sums[step] += rank.steps[step].loss;
  }
  return sums;
}

Count Run::warm_up_steps() const { return training.steps >= 5 ? 2 : std::min<Count>(1, training.steps - 1); }

std::vector<double> Run::step_seconds() const {
  std::vector<double> seconds;
  for (Count step = warm_up_steps(); step < training.steps && !ranks.empty(); ++step) {
    Nanoseconds total = 0;
    for (const RankMeasurement& rank : ranks) total += rank.steps[step].time;
    seconds.push_back(to_seconds(total) / static_cast<double>(ranks.size()));
  }
  return seconds;
}

std::optional<double> Run::routing_skew() const {
  std::map<std::pair<ModuleId, Count>, std::vector<double>> totals;
  for (const RankMeasurement& rank : ranks) {
    for (const RoutedTokens& load : rank.last_step.expert_loads) {
      std::vector<double>& total = totals[{load.module, load.micro_batch}];
      total.resize(load.tokens.size());
      std::ranges::transform(total, load.tokens, total.begin(), std::plus());
    }
  }
  std::vector<double> skews;
  skews.reserve(totals.size());
  for (const auto& [place, total] : totals) skews.push_back(std::ranges::max(total) / sample_mean(total));
  return skews.empty() ? std::nullopt : std::optional(sample_mean(skews));
}

ResolvedScenario resolve_for_executor(ScenarioRequest request, BackendKind backend) {
  const Value asked = request.keys.at("runtime");
  request.keys["runtime"] = "native";
  if (request.defaults.at("gpus").is_null()) request.defaults["gpus"] = launched_rank().size;
  if (backend == BackendKind::cpu) request.defaults["machine"] = "cpu";
  ResolvedScenario resolved = resolve_scenario(request);
  if (!asked.is_null() && checked_value(*find_scenario_key("runtime"), asked) != Value("native")) {
    resolved.warnings.emplace_back("runtime = torch was replaced by native, the only one that rankcast executes");
  }
  if (const auto features = unexecuted_features(*resolved.scenario.model); !features.empty()) {
    resolved.assumptions.push_back("the executor trains without " + listed(features));
  }
  return resolved;
}

Run run(ResolvedScenario resolved, const WorkerOptions& workers, const TrainingOptions& training,
        const RunProgress& progress) {
  require_replaceable(training.dump_path);
  Run result{std::move(resolved), training, Value::object({{"backend", name_of(workers.backend)}})};
  const Scenario& scenario = result.resolved.scenario;
  const ProgramSet plan = lower(scenario);  // refuses what cannot be executed before any process starts
  if (launched_rank().size == 1) result.shortage = shortage_on_this_machine(plan, scenario, workers.backend);
  if (result.shortage) return result;

  const Value request =
      Value::object({{"kind", "train"}, {"scenario", to_value(scenario)}, {"options", to_value(training)}});
  const Value answers = run_workers(workers, static_cast<Rank>(scenario.gpus), request, [&](const Value& event) {
    const Count done = event.at("steps_done").as_integer();
    if (!progress) return;
    progress(static_cast<double>(done) / static_cast<double>(training.steps),
             fmt::format("step {} of {}", done + 1, training.steps));
  });
  if (!answers.is_null()) take_answers(result, answers);
  return result;
}

Value to_value(const Run& run) {
  Value document = document_about(run.backend);
  document["model_name"] = run.resolved.scenario.model->name;
  document["fits"] = !run.shortage;
  document["failure"] = run.shortage ? to_value(*run.shortage) : Value();
  document["steps"] = run.training.steps;
  document["seed"] = run.training.seed;
  if (!run.ranks.empty()) add_measurements(document, run);
  document["scenario"] = to_value(run.resolved.scenario);
  document["assumptions"] = Value::list_of(run.resolved.assumptions);
  document["warnings"] = Value::list_of(run.resolved.warnings);
  Value& ranks = document["ranks"] = Value::list();
  for (const RankMeasurement& rank : run.ranks) ranks.push_back(measured_rank_value(run, rank));
  return document;
}

Timeline timeline_of(const RankMeasurement& rank) {
  Timeline timeline;
  for (const TimedOperation& timed : rank.last_step.operations) {
    timeline.spans.push_back({timed.stream, timed.op_kind, timed.name, timed.start, timed.end});
  }
  return timeline;
}

Value run_self_check(const WorkerOptions& workers, Rank ranks) {
  const Value result = run_workers(workers, ranks, Value::object({{"kind", "self_check"}}));
  if (result.is_null()) return {};
  Value document = document_about(result.at("backend"));
  document["gpus"] = ranks;
  for (const auto& [key, value] : result.at("ranks").items().front().members()) document[key] = value;
  return document;
}

}  // namespace rankcast
