#pragma once

#include <optional>

#include "api/planning/inspect.hpp"

namespace rankcast {

/// Lists the modules down to `depth`.
Value to_value(const Inspection& inspection, std::optional<Count> depth = {});

}  // namespace rankcast
