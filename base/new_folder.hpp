// A folder of files that is written whole or not at all, and replaces nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace rankcast {

struct FolderFile {
  std::string name, text;
  std::optional<unsigned> permissions;  // as chmod takes them; by default those of any new file
};

/// Throws InputError, naming the option `save`, unless `folder` is empty or can be made.
void check_new_folder(const std::string& folder);

/// Throws as check_new_folder(), and std::runtime_error where writing fails or another program takes one of the names.
void write_new_folder(const std::string& folder, const std::vector<FolderFile>& files);

}  // namespace rankcast
