// JSON Schemas (draft 2020-12) for editors. They describe the plain spelling of each value; rankcast also reads others.
#pragma once

#include "base/value.hpp"

namespace rankcast {

Value scenario_schema();
Value profile_schema();

}  // namespace rankcast
