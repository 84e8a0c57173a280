#pragma once

#include <string>

#include "base/value.hpp"

namespace rankcast {

/// RFC 4180 text of a list of objects, with a column for each key in the order first met. Lists and objects become
/// JSON. Text that a spreadsheet would run as a formula gets a leading apostrophe.
std::string to_csv(const Value& rows);

}  // namespace rankcast
