// The documents of `run`, as people read them.
#pragma once

#include <string>

#include "api/measuring/run.hpp"
#include "report/text/style.hpp"

namespace rankcast {

std::string render_run(const Run& run, const Style& style);
std::string render_self_check(const Value& document, const Style& style);

/// "needs 120 GiB of host memory, and 22.1 GiB are available"
std::string describe_shortage(const Shortage& shortage);

}  // namespace rankcast
