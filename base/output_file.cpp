#include "base/output_file.hpp"

#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/text_file.hpp"

namespace rankcast {
namespace {

/// Makes the check and the replacement of an output one step among rankcast's processes. Where a file system has no
/// locks, only the moment between the two is unguarded.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder) : descriptor_(::open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    ::flock(descriptor_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { ::close(descriptor_); }

 private:
  int descriptor_;
};

std::string folder_or_current(const std::string& path) { return folder_of(path).empty() ? "." : folder_of(path); }

std::string start_of_file(const std::string& path) {
  std::string text(kMaxDocumentBytes, '\0');
  text.resize(std::ifstream(path, std::ios::binary).read(text.data(), kMaxDocumentBytes).gcount());
  return text;
}

}  // namespace

OutputFile::OutputFile(std::string path, const OutputKind& kind, std::string option)
    : path_(std::move(path)), option_(std::move(option)), checked_(stamp()) {
  check_writable();
  // An empty file, as mktemp or the shell's > leaves it, has nothing to lose.
  replaces_ = checked_ && std::filesystem::file_size(path_) > 0;
  if (replaces_ && !kind.recognises(start_of_file(path_))) {
    refuse(fmt::format("this file exists and is not {}", kind.name), "Choose another name, or remove the file");
  }
}

void OutputFile::write(std::string_view text) const {
  if (std::error_code absent; std::filesystem::is_other(path_, absent)) return write_text_file(path_, text);
  const FolderLock lock(folder_or_current(path_));
  if (const Stamp now = stamp(); now && now != checked_) {
    throw std::runtime_error(
        fmt::format("{}: another program wrote this file while rankcast ran, so it is left as it is", path_));
  }
  write_text_file(path_, text);
}

OutputFile::Stamp OutputFile::stamp() const {
  struct stat status{};
  if (::stat(path_.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return {{static_cast<std::int64_t>(status.st_ino), status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec}};
}

void OutputFile::check_writable() const {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if (path_.empty()) refuse("the name is empty", "Give a file name");
  if (fs::is_directory(status)) refuse("this is a folder", "Give the name of a file in it");
  if (!fs::exists(status) && fs::is_symlink(path_, ignored)) refuse("this link leads nowhere", "Choose another name");
  if (fs::exists(status) && ::access(path_.c_str(), W_OK) != 0) refuse("this file is read-only", "Choose another name");
  if (fs::is_other(status)) return;
  const std::string folder = folder_or_current(path_);
  if (!is_folder(folder)) refuse("its folder does not exist", "Make it first");
  if (::access(folder.c_str(), W_OK | X_OK) != 0) refuse("its folder is read-only", "Choose another folder");
}

void OutputFile::refuse(std::string problem, std::string remedy) const {
  throw InputError({"", option_, shown(path_), std::move(problem), std::move(remedy)});
}

}  // namespace rankcast
