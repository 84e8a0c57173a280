#include "executor/disk_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "executor/disk_queue.hpp"

namespace rankcast {
namespace {

[[noreturn]] void fail_on_disk(const std::string& folder, int error) {
  const std::string cause = std::generic_category().message(error);
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) {
    throw std::runtime_error(
        fmt::format("nvme_path {} is full ({}); free some space or choose another folder", folder, cause));
  }
  if (error == EROFS || error == EACCES || error == EPERM || error == ENOENT || error == ENOTDIR) {
    throw std::runtime_error(
        fmt::format("nvme_path {} cannot be written to ({}); choose a writable folder", folder, cause));
  }
  throw std::runtime_error(fmt::format("file I/O under nvme_path {} failed: {}", folder, cause));
}

int open_nameless_file(const std::string& parent) {
  std::string folder = parent + "/rankcast-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) fail_on_disk(parent, errno);
  const std::string path = folder + "/tensors";
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const int error = errno;
  unlink(path.c_str());
  rmdir(folder.c_str());
  if (descriptor < 0) fail_on_disk(parent, error);
  return descriptor;
}

Bytes whole_sectors(Bytes bytes) { return round_up(std::max<Bytes>(bytes, 1), kSectorBytes); }

bool bypass_page_cache(int descriptor) { return fcntl(descriptor, F_SETFL, O_DIRECT) == 0; }

/// Empty for a file system that may lie on a local drive.
std::string_view what_is_no_drive(std::uint32_t file_system) {
  constexpr std::uint32_t kLustre = 0x0BD00BD0, kGpfs = 0x47504653, kBeeGfs = 0x19830326, kWeka = 0x18031977;
  constexpr std::uint32_t kCifs = 0xFF534D42, kSmb2 = 0xFE534D42, kCeph = 0x00C36400, kFuse = 0x65735546;
  const auto among = [&](std::initializer_list<std::uint32_t> kinds) {
    return std::ranges::find(kinds, file_system) != kinds.end();
  };
  if (among({TMPFS_MAGIC, RAMFS_MAGIC})) return "in memory (tmpfs or ramfs)";
  if (among({NFS_SUPER_MAGIC, V9FS_MAGIC, kCeph, kLustre, kGpfs, kBeeGfs, kWeka, kCifs, kSmb2})) {
    return "on a network file system";
  }
  return file_system == kFuse ? "on a FUSE file system" : "";
}

}  // namespace

DiskFile::DiskFile(DiskOptions options)
    : options_(std::move(options)),
      descriptor_(open_nameless_file(options_.folder)),
      direct_(bypass_page_cache(descriptor_)) {
  options_.block_size = whole_sectors(options_.block_size);
  reads_ = std::make_unique<DiskQueue>(descriptor_, DiskQueue::Way::read, options_);
  writes_ = std::make_unique<DiskQueue>(descriptor_, DiskQueue::Way::write, options_);
}

DiskFile::~DiskFile() { close(descriptor_); }

Bytes DiskFile::reserve(Bytes bytes) {
  const Bytes offset = ranges_.take(whole_sectors(bytes));
  const Bytes end = offset + whole_sectors(bytes);
  if (end <= length_) return offset;
  const bool grown = fallocate(descriptor_, 0, length_, end - length_) == 0 ||
                     (errno == EOPNOTSUPP && ftruncate(descriptor_, end) == 0);
  if (!grown) fail_on_disk(options_.folder, errno);
  length_ = end;
  return offset;
}

void DiskFile::unreserve(Bytes offset, Bytes bytes) { ranges_.give_back(offset, whole_sectors(bytes)); }

void DiskFile::read(Bytes offset, void* to, Bytes bytes) {
  if (const int error = reads_->transfer(offset, static_cast<std::byte*>(to), bytes)) {
    fail_on_disk(options_.folder, error);
  }
}

void DiskFile::write(Bytes offset, const void* from, Bytes bytes) {
  // The queue that writes only reads this memory.
  if (const int error = writes_->transfer(offset, static_cast<std::byte*>(const_cast<void*>(from)), bytes)) {
    fail_on_disk(options_.folder, error);
  }
}

std::string DiskFile::method() const {
  return fmt::format("{}, {}", reads_->uses_uring() ? "io_uring" : "threads", direct_ ? "O_DIRECT" : "buffered");
}

std::vector<std::string> drive_warnings(const std::string& folder) {
  const int descriptor = open_nameless_file(folder);
  struct statfs file_system{};
  fstatfs(descriptor, &file_system);
  const bool direct = bypass_page_cache(descriptor);
  close(descriptor);
  const auto warning = [&](std::string_view problem) {
    return fmt::format(
        "The NVMe folder {} {}, so its times are not those of an NVMe drive. Choose a folder on the drive", folder,
        problem);
  };
  if (const std::string_view place = what_is_no_drive(file_system.f_type); !place.empty()) {
    return {warning(fmt::format("is {}", place))};
  }
  if (!direct) return {warning("refuses O_DIRECT and is read through the page cache")};
  return {};
}

}  // namespace rankcast
