// What Linux says about this machine and this process.
#pragma once

#include <optional>
#include <string_view>

#include "base/units.hpp"

namespace rankcast {

/// The number after the word `label` in a file such as /proc/meminfo, or the file's first word if there is no label.
std::optional<Count> system_figure(const char* path, std::string_view label = {});

/// The cores that this process may use: its affinity, or less where a control group has a quota.
int usable_cores();

}  // namespace rankcast
