// Files that a command writes for the user. None replaces anything but an earlier output of its own kind.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rankcast {

struct OutputKind {
  std::string_view name;                      // "a page of rankcast's"
  bool (*recognises)(std::string_view text);  // is given at most the first 4 MiB of a file
};

/// Make it before the work starts, so that a wrong name costs no time and a file that appears meanwhile is noticed.
class OutputFile {
 public:
  /// Throws InputError, naming `option`, where the path cannot be written or holds something else.
  OutputFile(std::string path, const OutputKind& kind, std::string option);

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Whether an earlier output was there.
  [[nodiscard]] bool replaces() const { return replaces_; }

  /// Writes the whole text or nothing. Throws std::runtime_error where that fails, or where the file has appeared or
  /// changed since it was checked.
  void write(std::string_view text) const;

 private:
  using Stamp = std::optional<std::array<std::int64_t, 4>>;

  [[nodiscard]] Stamp stamp() const;
  void check_writable() const;
  [[noreturn]] void refuse(std::string problem, std::string remedy) const;

  std::string path_;
  std::string option_;
  Stamp checked_;
  bool replaces_ = false;
};

}  // namespace rankcast
