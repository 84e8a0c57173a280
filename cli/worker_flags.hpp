// The options of every command that starts workers.
#pragma once

#include <vector>

#include "cli/arguments.hpp"
#include "model/scenario.hpp"
#include "worker/workers.hpp"

namespace rankcast {

/// --backend, --threads and --timeout, then `others`.
std::vector<Option> with_worker_flags(const std::vector<Option>& others);
WorkerOptions worker_options_of(const Arguments& arguments);

Option python_option();
/// `name` is what --runtime says. Refuses --python where it would have no effect.
Runtime measuring_runtime(const Arguments& arguments, std::string_view name);

}  // namespace rankcast
