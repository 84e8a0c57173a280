// A program's buffers in real memory. Bytes are counted in host order, as PyTorch counts them; the memory itself is
// given back only when the streams are done with it.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "executor/backend.hpp"
#include "executor/disk_file.hpp"
#include "executor/in_flight.hpp"
#include "program/instances.hpp"

namespace rankcast {

/// One live buffer.
struct Storage {
  Tier tier = Tier::device;
  std::byte* data = nullptr;  // null in Tier::nvme
  Bytes file_offset = 0;      // in Tier::nvme
  Bytes bytes = -1;           // negative while it is not allocated
  std::array<Ticket, kStreamCount> last_use{};
};

struct TierLevel {
  Bytes live = 0;  // in host order
  Bytes held = 0;  // with the releases that are pending
  Bytes most_live = 0, most_held = 0;
};

class BufferStore {
 public:
  BufferStore(const Program& program, Backend& backend, InFlight& in_flight, DiskOptions disk);

  /// Waits for pending releases where it would otherwise hold much more than the program's peak so far.
  void allocate(BufferId buffer, std::int32_t slot, Bytes bytes);
  void release(BufferId buffer, std::int32_t slot);
  void rename(BufferId from, BufferId to, std::int32_t slot);
  /// Throws unless it is allocated.
  [[nodiscard]] Storage& live(BufferId buffer, std::int32_t slot);

  /// Frees the pending releases whose streams have finished.
  void collect();
  /// No stream may have work left.
  void free_all();

  [[nodiscard]] const TierLevel& level(Tier tier) const { return levels_[static_cast<std::size_t>(tier)]; }
  /// Made when first needed. Work on a stream shares it, and so may outlive the store.
  [[nodiscard]] const std::shared_ptr<DiskFile>& disk();

 private:
  [[nodiscard]] Storage& vacant(BufferId buffer, std::int32_t slot);
  void make_room(Tier tier, Bytes bytes);
  [[nodiscard]] bool worth_awaiting(const Storage& pending, Bytes wanted) const;
  [[nodiscard]] bool unused(const Storage& storage) const;
  void give_back(const Storage& storage);

  const Program& program_;
  Backend& backend_;
  InFlight& in_flight_;
  DiskOptions disk_options_;
  std::shared_ptr<DiskFile> disk_;
  BufferInstances instances_;
  std::vector<Storage> storage_;
  std::vector<Storage> pending_;  // oldest first
  std::array<TierLevel, kTierCount> levels_{};
};

}  // namespace rankcast
