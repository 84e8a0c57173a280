#pragma once

#include <string_view>

namespace rankcast {

/// Whatever is read must be safe to price, and be written in a form that is read again.
void price_programs(std::string_view text);

}  // namespace rankcast
