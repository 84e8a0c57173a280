#include "search/sizes.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "search/changes.hpp"

namespace rankcast::search {
namespace {

constexpr const char* kOverlap = "overlap_comm";
constexpr const char* kBucket = "zero_optimization.reduce_bucket_size";
constexpr const char* kPrefetch = "zero_optimization.stage3_prefetch_bucket_size";
constexpr const char* kSubGroup = "zero_optimization.sub_group_size";
constexpr const char* kExpertGroup = "moe.max_group_size";

bool in_zero(const Scenario& job) { return job.spec().has_zero_config() && job.zero_stage > 0; }
bool in_zero3(const Scenario& job) { return in_zero(job) && job.zero_stage == 3; }
bool in_zero12(const Scenario& job) { return in_zero(job) && job.zero_stage < 3; }
bool groups_experts(const Scenario& job) { return in_zero12(job) && (job.ep > 1 || job.moe.num_experts > 0); }

struct SizeKey {
  std::string_view key;
  bool (*applies)(const Scenario&);
  Count small = 0;  // a switch is small when it is off
};

constexpr std::array<SizeKey, 7> kSizeKeys{{
    {kBucket, in_zero, 50'000'000},
    {kSubGroup, in_zero3, 100'000'000},
    {kPrefetch, in_zero3, 10'000'000},
    {"zero_optimization.stage3_max_live_parameters", in_zero3, 200'000'000},
    {"zero_optimization.stage3_max_reuse_distance", in_zero3, 200'000'000},
    {kExpertGroup, groups_experts, 50'000'000},
    {kOverlap, in_zero12},
}};

/// Beside the usual and the small ones. Keys that a stage lacks drop out.
std::vector<Value> middle_sizes() {
  const Count cap = MoeSettings().max_group_size;
  return {Value::object({{kBucket, 500'000'000}, {kPrefetch, 50'000'000}, {kExpertGroup, cap}, {kOverlap, true}}),
          Value::object({{kBucket, 200'000'000}, {kPrefetch, 50'000'000}, {kExpertGroup, cap}, {kOverlap, true}}),
          Value::object({{kBucket, 50'000'000}, {kPrefetch, 50'000'000}, {kExpertGroup, cap}, {kOverlap, true}}),
          Value::object({{kBucket, 50'000'000}, {kSubGroup, 100'000'000}, {kExpertGroup, 50'000'000}}),
          Value::object({{kPrefetch, 500'000'000}, {kOverlap, false}})};
}

/// The changes that lower the scenario's sizes to `limits`, where they are above them.
Value sizes_lowered_to(const Value& limits, const Scenario& scenario) {
  const Value settings = settings_of(scenario);
  Value changes = Value::object();
  for (const SizeKey& size : kSizeKeys) {
    if (!size.applies(scenario)) continue;
    const Value &present = settings.at(size.key), &limit = limits.at(size.key);
    const bool uncapped = size.key == kExpertGroup && present == 0;
    const bool above =
        limit.is_number() ? present.as_integer() > limit.as_integer() : present == true && limit == false;
    if (uncapped || above) changes[size.key] = limit;
  }
  return changes;
}

}  // namespace

std::vector<std::string_view> size_keys() {
  std::vector<std::string_view> keys(kSizeKeys.size());
  std::ranges::transform(kSizeKeys, keys.begin(), &SizeKey::key);
  return keys;
}

Value default_sizes(const Scenario& scenario) {
  return sizes_lowered_to(settings_of({.model = scenario.model, .overlap_comm = true}), scenario);
}

Value small_sizes(const Scenario& scenario) {
  Value small = Value::object();
  for (const SizeKey& size : kSizeKeys) small[size.key] = size.key == kOverlap ? Value(false) : Value(size.small);
  return sizes_lowered_to(small, scenario);
}

std::vector<Value> size_choices(const Space& space, const Scenario& scenario) {
  std::vector<Value> choices(1, Value::object());
  if (!in_zero(scenario)) return choices;
  const Value settings = settings_of(scenario);
  std::vector<Value> rows = middle_sizes();
  rows.insert(rows.begin(), small_sizes(scenario));
  for (const Value& row : rows) {
    Value changes = Value::object();
    for (const SizeKey& size : kSizeKeys) {
      const Value& value = row.at(size.key);
      if (size.applies(scenario) && space.is_free(size.key) && !value.is_null() && value != settings.at(size.key))
        changes[size.key] = value;
    }
    if (std::ranges::count(choices, changes) == 0) choices.push_back(std::move(changes));
  }
  return choices;
}

}  // namespace rankcast::search
