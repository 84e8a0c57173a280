#pragma once

#include <span>
#include <string_view>

namespace rankcast {

/// A data file compiled into the program by cmake/embed.cmake.
struct EmbeddedFile {
  std::string_view name;  // without folder or extension
  std::string_view text;
};

std::span<const EmbeddedFile> model_preset_files();
std::span<const EmbeddedFile> machine_profile_files();
std::span<const EmbeddedFile> routing_profile_files();

}  // namespace rankcast
