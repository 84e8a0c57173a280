// Text files as people save them, and files that are never left half-written.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/units.hpp"

namespace rankcast {

inline constexpr Bytes kMaxDocumentBytes = 4 * kMiB;
inline constexpr Bytes kMaxTextBytes = 64 * kMiB;

/// UTF-8 with "\n" line ends and no byte order mark, from UTF-8, UTF-16, UTF-32 or Latin-1 with any line ends.
/// Throws InputError, naming `file`, on what is not text.
std::string decode_text(std::string_view bytes, const std::string& file);

/// What is no character becomes U+FFFD.
void append_utf8(std::string& text, char32_t point);
/// The character that two UTF-16 units stand for, or 0 if they are no pair.
char32_t surrogate_pair(char32_t high, char32_t low);

/// The decoded file. Throws InputError if it cannot be read or is larger than `limit`.
std::string read_text_file(const std::string& path, Bytes limit = kMaxTextBytes);

/// Replaces the file as a whole or not at all; a device or a pipe is written directly. The file has `permissions` from
/// its first byte on, by default those of the file that it replaces. Throws InputError where the path cannot be written
/// to, and std::runtime_error where writing fails. For a name that the user chose, see OutputFile.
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
