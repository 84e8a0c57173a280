// Megatron's notation for a pipeline's stages, as in "Et*3|(tt|)*29m|L".
#pragma once

#include <string>
#include <string_view>

namespace rankcast {

/// Writes out the repeats, which leaves only E, t, m, L and |. Throws InputError for the key pipeline_layout.
std::string expand_layout_string(std::string_view text);

}  // namespace rankcast
