#include "api/planning/compare.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include <fmt/core.h>

#include "api/planning/plan_options.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/quantity.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "machine/machine.hpp"
#include "model/scenario_keys.hpp"
#include "search/changes.hpp"
#include "search/trial.hpp"

namespace rankcast {
namespace {

constexpr std::size_t kMostCompared = 256;

std::string varied_key(const std::string& typed) {
  std::vector<std::string_view> names;
  for (const ScenarioKey& key : scenario_keys()) {
    if (same_name(key.name, typed)) return std::string(key.name);
    names.push_back(key.name);
  }
  for (const std::string& path : {typed, "zero_optimization." + typed}) {
    if (search::is_deepspeed_path(path)) return path;
  }
  throw InputError({"", "vary", shown(typed), "is no key of a scenario, and no number or switch of a DeepSpeed config",
                    suggestion(typed, names, "`rankcast simulate --help` lists the keys")});
}

/// The changes of every combination; the last list turns fastest.
std::vector<Value> varied_changes(const std::vector<std::string>& vary) {
  std::vector<Value> all(1, Value::object());
  for (const std::string& text : vary) {
    const std::size_t equals = std::min(text.find('='), text.size());
    const std::vector<Value> values = listed_values(text.substr(std::min(equals + 1, text.size())));
    if (values.empty()) throw InputError({"", "vary", shown(text), "has no values", "Write it as zero_stage=1,2,3"});
    const std::string key = varied_key(std::string(trimmed(text.substr(0, equals))));
    if (all.front().find(key) != nullptr) throw InputError({"", "vary", key, "is given twice", "Give one list"});
    std::vector<Value> longer;
    for (const Value& changes : all) {
      for (const Value& value : values) {
        const ScenarioKey* known = find_scenario_key(key);
        longer.emplace_back(changes)[key] = known != nullptr ? checked_value(*known, value) : value;
      }
    }
    all = std::move(longer);
    if (all.size() > kMostCompared) break;
  }
  return all;
}

std::string variant_label(const std::string& file, const Value& changes) {
  std::string label = file;
  for (const auto& [key, value] : changes.members()) {
    const std::string_view name =
        search::is_deepspeed_path(key) ? std::string_view(key).substr(key.find('.') + 1) : key;
    // A config's unread keys may be secrets.
    const bool is_config = value.is_object() && key != "machine";
    label += fmt::format("{}{}={}", label.empty() ? "" : " ", name, is_config ? "inline" : shown(value));
  }
  return label;
}

struct Contribution {
  std::string name;
  double change = 0;
};

/// "memory -12.1 GiB: weights -13.1, buckets +0.9", or nothing where all parts are about the same.
std::optional<std::string> explained_change(std::string_view what, std::string_view unit, double base,
                                            std::vector<Contribution> parts) {
  constexpr std::size_t kMostParts = 3;
  constexpr double kLeastShare = 0.005, kLeastShareOfLargest = 0.1;
  double total = 0;
  for (const Contribution& part : parts) total += part.change;
  std::ranges::stable_sort(parts, std::greater(), [](const Contribution& part) { return std::abs(part.change); });
  const double least = std::max(kLeastShare * base, kLeastShareOfLargest * std::abs(parts.front().change));
  std::string list;
  for (std::size_t place = 0; place < kMostParts && std::abs(parts[place].change) > least; ++place) {
    std::ranges::replace(parts[place].name, '_', ' ');
    list += fmt::format("{}{} {:+.3g}", place == 0 ? "" : ", ", parts[place].name, parts[place].change);
  }
  if (list.empty()) return std::nullopt;
  return fmt::format("{} {:+.3g} {}: {}", what, total, unit, list);
}

std::vector<std::string> causes_of_difference(const Simulation& first, const Simulation& other) {
  const RankPrediction& before = first.worst_rank();
  const RankPrediction& after = other.worst_rank();
  const auto gib = [](Bytes bytes) { return static_cast<double>(bytes) / kGiB; };
  std::vector<Contribution> memory;
  memory.reserve(kCategoryCount);
  for (std::size_t index = 0; index < kCategoryCount; ++index) {
    memory.push_back({std::string(name_of(static_cast<Category>(index))),
                      gib(after.peak.by_category[index] - before.peak.by_category[index])});
  }
  std::vector<Contribution> time;
  for (const auto& [name, part] : {std::pair{"compute", &TimeSplit::compute},
                                   {"exposed communication", &TimeSplit::exposed_communication},
                                   {"exposed offload", &TimeSplit::exposed_offload},
                                   {"idle", &TimeSplit::idle}}) {
    time.push_back({name, to_seconds(after.time.*part - before.time.*part)});
  }
  std::vector<std::string> causes;
  if (auto cause = explained_change("peak tensors", "GiB", gib(before.usage.tensor_bytes.peak), std::move(memory))) {
    if (after.peak.section != before.peak.section) {
      *cause +=
          fmt::format("; the peak moves from {} to {}", name_of(before.peak.section), name_of(after.peak.section));
    }
    causes.push_back(*cause);
  }
  if (auto cause = explained_change("step", "s", first.step_seconds(), std::move(time))) causes.push_back(*cause);
  return causes;
}

/// A profile of the user's stands under its name, since its contents would fill the table.
Value machine_label(const Machine& machine) {
  Value spec = to_value(machine);
  if (!spec.at("gpu").is_object()) return spec;
  spec["gpu"] = machine.name;
  return spec.members().size() == 1 ? Value(machine.name) : spec;
}

std::vector<DifferingKey> differing_keys(const std::vector<ComparedScenario>& scenarios) {
  std::vector<Value> settings;
  Value every_key = Value::object();
  for (const ComparedScenario& each : scenarios) {
    const Scenario& scenario = each.simulation.scenario();
    const Value named = Value::object({{"model", scenario.model->name}, {"machine", to_value(*scenario.machine)}});
    every_key = search::merged(every_key, settings.emplace_back(search::merged(named, search::settings_of(scenario))));
  }
  std::vector<DifferingKey> differences;
  for (const Value::Member& member : every_key.members()) {
    DifferingKey difference{member.key};
    for (const Value& each : settings) difference.values.push_back(each.at(member.key));
    // Under another framework a DeepSpeed setting is absent, which is no difference of its own.
    const auto differs = [&](const Value& value) {
      return value != member.value && !(value.is_null() && search::is_deepspeed_path(member.key));
    };
    if (std::ranges::none_of(difference.values, differs)) continue;
    for (std::size_t index = 0; index < scenarios.size() && member.key == "machine"; ++index)
      difference.values[index] = machine_label(*scenarios[index].simulation.scenario().machine);
    differences.push_back(std::move(difference));
  }
  return differences;
}

}  // namespace

Comparison compare(const CompareRequest& request) {
  const std::vector<Value> variants = varied_changes(request.vary);
  const std::size_t count = request.scenarios.size() * variants.size();
  if (count < 2 || count > kMostCompared) {
    throw InputError({.problem = fmt::format("a comparison takes 2 to {} scenarios", kMostCompared),
                      .remedy = count < 2 ? "Give several files, or --vary KEY=A,B" : "Shorten the lists"});
  }
  Comparison comparison;
  std::optional<InputError::Details> first_refusal;
  for (std::size_t place = 0; place < request.scenarios.size(); ++place) {
    ScenarioRequest scenario = request.scenarios[place];
    if (const Value* model = variants.front().find("model")) scenario.keys["model"] = *model;
    const ScenarioInputs inputs(scenario);
    std::string name = scenario.file.empty() ? fmt::format("scenario {}", place + 1) : scenario.file;
    if (request.scenarios.size() == 1) name.clear();
    for (const Value& changes : variants) {
      try {
        comparison.scenarios.push_back({variant_label(name, changes), {{}, search::resolve_changed(inputs, changes)}});
      } catch (const InputError& error) {
        if (request.vary.empty()) throw;
        if (!first_refusal) first_refusal = error.details();
        comparison.refused.push_back({variant_label(name, changes), error.what()});
      }
    }
  }
  if (comparison.scenarios.empty()) throw InputError(*first_refusal);
  for_each_index(comparison.scenarios.size(), 0, [&](std::size_t index) {
    Simulation& simulation = comparison.scenarios[index].simulation;
    simulation = simulate(std::move(simulation.resolved));
  });
  for (ComparedScenario& each : comparison.scenarios) {
    each.causes = causes_of_difference(comparison.scenarios.front().simulation, each.simulation);
  }
  comparison.differences = differing_keys(comparison.scenarios);
  return comparison;
}

}  // namespace rankcast
