// The NVMe tier: one temporary file, read and written past the page cache with many requests in flight.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "executor/free_ranges.hpp"

namespace rankcast {

struct DiskOptions {
  std::string folder;
  Bytes block_size = kMiB;  // of one request
  Count queue_depth = 8;
  bool allow_uring = true;  // else, and where the system refuses io_uring, a pool of threads
};

class DiskQueue;

/// The file is made in a new folder below `options.folder`, and both lose their names at once. So nothing is left
/// behind however the process ends. Failures throw std::runtime_error, naming the folder.
class DiskFile {
 public:
  explicit DiskFile(DiskOptions options);
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;
  ~DiskFile();

  /// The offset of new space, which the drive has promised where its file system can.
  [[nodiscard]] Bytes reserve(Bytes bytes);
  void unreserve(Bytes offset, Bytes bytes);

  /// Both block, and one of each may run at a time on different bytes. Nothing need be aligned, but what is not goes
  /// through a staging block.
  void read(Bytes offset, void* to, Bytes bytes);
  void write(Bytes offset, const void* from, Bytes bytes);

  /// "io_uring, O_DIRECT", "threads, buffered"
  [[nodiscard]] std::string method() const;

 private:
  DiskOptions options_;
  int descriptor_ = -1;
  bool direct_ = false;
  Bytes length_ = 0;
  FreeRanges ranges_;
  std::unique_ptr<DiskQueue> reads_, writes_;
};

/// Why what is timed in this folder may not be a local drive. Throws as DiskFile does.
std::vector<std::string> drive_warnings(const std::string& folder);

}  // namespace rankcast
