#pragma once

#include "api/measuring/run.hpp"

namespace rankcast {

Value to_value(const Run& run);

}  // namespace rankcast
