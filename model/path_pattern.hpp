// Regular expressions that users' files match against the paths of modules.
#pragma once

#include <regex>
#include <string>
#include <string_view>

namespace rankcast {

/// Whether `text` holds what only a regular expression would, and no module's name.
bool is_path_pattern(std::string_view text);

/// Throws InputError, naming `key`, for one that is malformed or could take long to match.
std::regex compile_path_pattern(const std::string& pattern, const std::string& key);

}  // namespace rankcast
