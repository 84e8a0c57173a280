#include "base/text_file.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <system_error>

#include <boost/algorithm/string/replace.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/blocked_signals.hpp"
#include "base/error.hpp"

namespace rankcast {
namespace {

struct StreamCloser {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};
using OpenStream = std::unique_ptr<std::FILE, StreamCloser>;

std::string last_system_error() { return std::generic_category().message(errno); }

OpenStream opened_for_writing(const std::string& path, int flags, unsigned permissions, const std::string& shown_path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, permissions);
  if (OpenStream stream(descriptor < 0 ? nullptr : ::fdopen(descriptor, "wb")); stream) return stream;
  throw InputError({.file = shown_path,
                    .problem = "cannot be written: " + last_system_error(),
                    .remedy = "Name a file in a folder that exists and that you may write to"});
}

bool write_all(std::FILE* stream, std::string_view text) {
  return (text.empty() || std::fwrite(text.data(), text.size(), 1, stream) == 1) && std::fflush(stream) == 0;
}

}  // namespace

std::string read_file(const std::string& path, Bytes limit) {
  const auto unreadable = [&] {
    return InputError({.file = path, .problem = "cannot be read: " + last_system_error(), .remedy = "Check the path"});
  };
  const OpenStream stream(std::fopen(path.c_str(), "rb"));
  if (!stream) throw unreadable();
  std::string bytes;
  std::array<char, 16 * kKiB> block;
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), stream.get())) {
    bytes.append(block.data(), count);
    if (std::ssize(bytes) > limit) {
      throw InputError({.file = path,
                        .problem = fmt::format("is larger than the limit of {} KiB", limit / kKiB),
                        .remedy = "Check that it is the file you meant"});
    }
  }
  if (std::ferror(stream.get()) != 0) throw unreadable();
  return bytes;
}

std::string decode_text(std::string_view bytes, const std::string& file) {
  namespace conv = boost::locale::conv;
  const auto not_utf8 = [&] {
    return InputError(
        {.file = file,
         .problem = "is not UTF-8 text",
         .remedy = "Save it as UTF-8; if it is compressed or a spreadsheet, unpack it or save it as text"});
  };
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  if (bytes.find('\0') != std::string_view::npos) throw not_utf8();
  try {
    std::string text = conv::utf_to_utf<char>(bytes.data(), bytes.data() + bytes.size(), conv::stop);
    boost::replace_all(text, "\r\n", "\n");
    std::ranges::replace(text, '\r', '\n');
    return text;
  } catch (const conv::conversion_error&) {
    throw not_utf8();
  }
}

void write_text_file(const std::string& path, std::string_view text, std::optional<unsigned> permissions) {
  const auto failure = [&] { return std::runtime_error(path + ": writing failed: " + last_system_error()); };
  const std::optional<unsigned> existing = permissions_of(path);
  if (!existing && is_file(path)) {
    if (!write_all(opened_for_writing(path, 0, 0, path).get(), text)) throw failure();
    return;
  }
  // Renaming would replace a link, and a file that its owner made read-only.
  if (existing) opened_for_writing(path, 0, 0, path);
  if (!permissions) permissions = existing;
  const std::string target = existing ? std::filesystem::canonical(path).string() : path;
  const std::string draft = fmt::format("{}.{}.part", target, ::getpid());
  const BlockedSignals blocked;
  const OpenStream stream = opened_for_writing(draft, O_CREAT | O_EXCL, permissions.value_or(DEFFILEMODE), path);
  if (permissions) ::fchmod(::fileno(stream.get()), *permissions);
  if (!write_all(stream.get(), text) || ::fsync(::fileno(stream.get())) != 0 ||
      std::rename(draft.c_str(), target.c_str()) != 0) {
    const int cause = errno;
    std::remove(draft.c_str());
    errno = cause;
    throw failure();
  }
}

std::optional<unsigned> permissions_of(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_mode & ACCESSPERMS;
}

std::string path_from(const std::string& folder, const std::string& path) {
  const std::string typed = typed_path_from(folder, path);
  const char* home = std::getenv("HOME");
  return home != nullptr && typed.starts_with("~/") ? home + typed.substr(1) : typed;
}

std::string typed_path_from(const std::string& folder, const std::string& path) {
  return path.starts_with("~/") ? path : (std::filesystem::path(folder) / path).string();
}

std::string folder_of(const std::string& path) { return std::filesystem::path(path).parent_path().string(); }

bool is_file(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && !S_ISDIR(status.st_mode);
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

}  // namespace rankcast
