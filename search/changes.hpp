// Changes to a scenario, as an object of keys and values. Beside the scenario's own keys it may name plain settings of
// a DeepSpeed config by their paths, such as "zero_optimization.reduce_bucket_size".
#pragma once

#include <string>
#include <string_view>

#include "model/resolve.hpp"

namespace rankcast::search {

/// Throws InputError.
ResolvedScenario resolve_changed(const ScenarioInputs& inputs, const Value& changes);

/// Every key that a change can name, but for models, machines and files, with the scenario's value.
Value settings_of(const Scenario& scenario);

/// `more` wins.
Value merged(Value changes, const Value& more);

/// Whether `key` is a path in a DeepSpeed config that a change can name.
bool is_deepspeed_path(std::string_view key);

/// As a flag takes it: a list is "a,b", or "none".
std::string as_word(const Value& value, std::string_view separator = ",");

/// "--zero-stage 3 --recompute full", with "PATH=VALUE" for what has no flag.
std::string as_flags(const Value& changes);

}  // namespace rankcast::search
