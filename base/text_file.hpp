// Text files, which are never left half-written.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/units.hpp"

namespace rankcast {

inline constexpr Bytes kMaxDocumentBytes = 4 * kMiB;
inline constexpr Bytes kMaxTextBytes = 64 * kMiB;

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// The file as it is. Throws InputError if it cannot be read or is larger than `limit`.
std::string read_file(const std::string& path, Bytes limit);

/// Without a byte order mark, and with "\n" line ends. Throws InputError, naming `file`, on what is not UTF-8.
std::string decode_text(std::string_view bytes, const std::string& file);

inline std::string read_text_file(const std::string& path, Bytes limit = kMaxTextBytes) {
  return decode_text(read_file(path, limit), path);
}

/// Writes a WholeFile. For a name that the user chose, see OutputFile.
void write_text_file(const std::string& path, std::string_view text, std::optional<unsigned> permissions = {});

/// As chmod takes them; nothing where `path` is no plain file.
std::optional<unsigned> permissions_of(const std::string& path);

/// `path` as it is if absolute, below the home folder if it starts with "~/", and otherwise below `folder`.
std::string path_from(const std::string& folder, const std::string& path);
/// The same for reports, with "~/" as it was typed.
std::string typed_path_from(const std::string& folder, const std::string& path);
std::string folder_of(const std::string& path);
bool is_file(const std::string& path);
bool is_folder(const std::string& path);

}  // namespace rankcast
