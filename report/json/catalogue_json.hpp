#pragma once

#include "api/planning/list.hpp"

namespace rankcast {

Value to_value(const Catalogue& catalogue);

}  // namespace rankcast
