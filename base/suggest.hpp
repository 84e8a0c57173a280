// Names as people type them.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace rankcast {

/// Equal but for letter case and the choice among '-', '_' and ' '.
bool same_name(std::string_view left, std::string_view right);

/// The known name that `typed` is probably a slip for, or empty.
std::string_view closest_name(std::string_view typed, std::span<const std::string_view> known);

/// A remedy: "Did you mean X?", or else the known names if they are few, or else `otherwise`.
std::string suggestion(std::string_view typed, std::span<const std::string_view> known,
                       std::string_view otherwise = {});

}  // namespace rankcast
