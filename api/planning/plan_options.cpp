#include "api/planning/plan_options.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"
#include "model/scenario_keys.hpp"

namespace rankcast {
namespace {

constexpr auto kPlanOptionNames =
    std::to_array<std::string_view>({"machines", "gpus", "frameworks", "tune", "top", "headroom", "exhaustive",
                                     "threads", "maximize", "tokens", "price", "mtbf", "checkpoint_speed"});
constexpr std::size_t kMostListed = 64;

[[noreturn]] void refuse_plan_option(std::string_view name, const Value& value, std::string problem,
                                     std::string remedy) {
  throw InputError({"", std::string(name), value.is_null() ? "" : shown(value), std::move(problem), std::move(remedy)});
}

std::optional<double> option_number(std::string_view name, const Value& value, double least, double most) {
  if (value.is_null()) return std::nullopt;
  const auto number = to_number(value);
  if (number && *number >= least && *number <= most) return number;
  refuse_plan_option(name, value, number ? "is out of range" : "is not a number",
                     fmt::format("Give a number from {:g} to {:g}", least, most));
}

std::size_t option_count(const Value& options, std::string_view name, Count most, std::size_t otherwise) {
  const Value& value = options.at(name);
  if (value.is_null()) return otherwise;
  const auto count = to_count(value);
  if (count && *count >= 1 && *count <= most) return static_cast<std::size_t>(*count);
  refuse_plan_option(name, value, "is not a whole number in range", fmt::format("Give one from 1 to {}", most));
}

double read_headroom(const Value& given) {
  Value value = given;
  if (given.is_text() && given.as_text().ends_with('%')) value = given.as_text().substr(0, given.as_text().size() - 1);
  const auto percent = option_number("headroom", value, 0, 90);
  if (percent && *percent > 0 && *percent < 1 && value == given) {
    refuse_plan_option("headroom", given, "is in percent, and looks like a share",
                       fmt::format("Write {:g}, or {:g}% if that is meant", 100 * *percent, *percent));
  }
  return percent ? *percent / 100 : search::kDefaultHeadroom;
}

/// The values of a scenario key that may be a list, taken out of the scenario.
std::vector<Value> take_list(ScenarioRequest& scenario, std::string_view key, const Value& option) {
  Value given = option.is_null() ? scenario.keys.at(key) : option;
  // "1,024" is one count.
  if (key == "gpus" && given.is_text() && given.as_text().find(",0") != std::string::npos && to_count(given)) {
    given = *to_count(given);
  }
  scenario.keys.erase(key);
  std::vector<Value> values;
  for (const Value& item : listed_values(given)) {
    Value value = checked_value(*find_scenario_key(key), item);
    if (std::ranges::count(values, value) == 0) values.push_back(std::move(value));
  }
  if (values.size() > kMostListed || (values.empty() && !given.is_null())) {
    refuse_plan_option(key, given, "is no usable list", fmt::format("Give 1 to {} values", kMostListed));
  }
  return values;
}

/// A DeepSpeed path may be given by its last part.
std::string named_key(std::string_view option, const Value& typed, const std::vector<std::string_view>& keys) {
  std::vector<std::string_view> names;
  for (const std::string_view key : keys) {
    names.push_back(key.substr(key.find('.') + 1));
    if (same_name(shown(typed), key) || same_name(shown(typed), names.back())) return std::string(key);
  }
  refuse_plan_option(option, typed, "is not among " + listed(names, "and"), "Use one of these");
}

void read_cost_options(const Value& options, PlanOptions& read) {
  read.tokens = option_number("tokens", options.at("tokens"), 1, 1e18);
  read.mtbf_hours = option_number("mtbf", options.at("mtbf"), 0.01, 1e6);
  read.checkpoint_gb_per_s = option_number("checkpoint_speed", options.at("checkpoint_speed"), 0.001, 1e6);
  if (read.mtbf_hours.has_value() != read.checkpoint_gb_per_s.has_value()) {
    refuse_plan_option(read.mtbf_hours ? "checkpoint_speed" : "mtbf", {}, "is missing",
                       "Give both --mtbf in hours and --checkpoint-speed in GB/s, or neither");
  }
  for (const Value& price : listed_values(options.at("price"))) {
    read.prices.push_back(option_number("price", price, 1e-6, 1e9).value_or(0));
  }
  if (!read.prices.empty() && read.prices.size() != read.machines.size()) {
    refuse_plan_option("price", options.at("price"), "does not match the list of machines",
                       fmt::format("Give {}, with a point for decimals", read.machines.size()));
  }
}

}  // namespace

std::vector<Value> listed_values(const Value& value) {
  if (value.is_null()) return {};
  if (value.is_list()) return value.items();
  if (!value.is_text() || trimmed(value.as_text()).starts_with('{') || is_file(value.as_text())) return {value};
  return Value::list_of(split(value.as_text(), ',')).items();
}

PlanOptions read_plan_options(const PlanRequest& request) {
  const Value& options = request.options;
  for (const auto& [name, value] : options.members()) {
    if (std::ranges::count(kPlanOptionNames, name) > 0) continue;
    refuse_plan_option(shown(name), {}, "is no option of plan", suggestion(name, kPlanOptionNames));
  }
  PlanOptions read{.scenario = request.scenario};
  read.machines = take_list(read.scenario, "machine", options.at("machines"));
  read.frameworks = take_list(read.scenario, "framework", options.at("frameworks"));
  if (read.machines.empty()) read.machines.emplace_back();
  if (read.frameworks.empty()) read.frameworks.emplace_back();
  for (const Value& count : take_list(read.scenario, "gpus", options.at("gpus")))
    read.gpus.push_back(count.as_integer());
  std::ranges::sort(read.gpus);

  for (const Value& key : listed_values(options.at("tune")))
    read.tune.push_back(named_key("tune", key, search::searched_keys()));
  if (const Value& key = options.at("maximize"); !key.is_null()) {
    read.maximize = named_key("maximize", key, {"seq_len", "micro_batch"});
    if (read.machines.size() > 1 || read.frameworks.size() > 1 || read.gpus.size() > 1) {
      refuse_plan_option("maximize", key, "takes one machine, one count of GPUs and one framework",
                         "Shorten the lists");
    }
  }
  read.search = {.headroom = read_headroom(options.at("headroom")),
                 .top = option_count(options, "top", 100, search::SearchOptions().top),
                 .exhaustive = to_flag(options.at("exhaustive")).value_or(false),
                 .threads = option_count(options, "threads", 1024, 0),
                 .watcher = request.progress};
  read_cost_options(options, read);
  return read;
}

}  // namespace rankcast
