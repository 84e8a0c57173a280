// A file that is replaced as a whole or not at all.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rankcast {

/// The draft has no name until it is complete, where the file system allows that, so that a process that is killed
/// leaves nothing. A device or a pipe is written directly.
class WholeFile {
 public:
  /// The file has `permissions` from its first byte on, by default those of the file that it replaces. Throws
  /// InputError where the path cannot be written to.
  explicit WholeFile(std::string path, std::optional<unsigned> permissions = {});
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile();

  // These throw std::runtime_error where writing fails.
  void append(std::string_view bytes) const;
  void publish() const;

 private:
  void require(bool success) const;

  std::string path_;
  std::string target_, draft_;  // both empty for a device or a pipe
  int descriptor_ = -1;
  bool nameless_ = false;
};

}  // namespace rankcast
