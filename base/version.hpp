#pragma once

#include <string_view>

namespace rankcast {

/// The "format" of every document that rankcast writes.
inline constexpr int kDocumentFormat = 1;

std::string_view version();

}  // namespace rankcast
