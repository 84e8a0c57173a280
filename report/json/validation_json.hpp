#pragma once

#include "api/measuring/validate.hpp"

namespace rankcast {

Value to_value(const Validation& validation);

}  // namespace rankcast
