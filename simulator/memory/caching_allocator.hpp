// PyTorch's CUDA caching allocator, with its default settings or with expandable segments.
//
// Requests are rounded up to 512 bytes. Each stream has a pool for those of up to 1 MiB and one for the rest. A request
// takes the front of the smallest free block that fits, and else a new segment from the driver: 2 MiB in the small
// pool, 20 MiB below 10 MiB, otherwise its own size rounded up to 2 MiB. A freed block merges with free neighbours in
// its segment, and only a wholly free segment can go back to the driver.
//
// So 3 MiB and then 16.5 MiB share one segment of 20 MiB; the 0.5 MiB left is too little to split off, and counts as
// allocated.
//
// With expandable segments a pool is one range of addresses, backed by pages of 2 or 20 MiB as needed.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "program/program.hpp"
#include "simulator/memory/free_list.hpp"

namespace rankcast {

inline constexpr Bytes kUnlimited = std::numeric_limits<Bytes>::max() / 2;

class CachingAllocator {
 public:
  using Handle = std::int32_t;

  explicit CachingAllocator(AllocatorMode mode, Bytes limit = kUnlimited);

  /// kNone where it would have to reserve more than its limit. `bytes` is above 0.
  Handle allocate(Bytes bytes, Stream stream, Pool kind = Pool::cached);
  void free(Handle block);
  /// Gives back to the driver all that it can, which is nothing of the CUDA graphs' pools.
  void flush();

  [[nodiscard]] Bytes size_of(Handle block) const { return blocks_[block].size; }
  [[nodiscard]] Bytes address_of(Handle block) const { return blocks_[block].address; }
  [[nodiscard]] bool is_for_graphs(Handle block) const { return blocks_[block].pool >= kFirstGraphPool; }
  [[nodiscard]] Bytes reserved() const { return reserved_; }
  [[nodiscard]] Count driver_calls() const { return driver_calls_; }
  /// What a miss asks of the driver, which is the size that PyTorch's out-of-memory message names.
  static Bytes segment_size(Bytes bytes);

 private:
  static constexpr std::size_t kFirstGraphPool = 2 * kStreamCount;

  enum class State : std::uint8_t { used, free, unmapped };
  struct Block {
    Bytes address = 0, size = 0;
    Handle previous = kNone, next = kNone;  // in its segment
    std::uint8_t pool = 0;
    State state = State::used;
  };
  struct BlockPool {
    FreeList free;
    std::vector<Handle> unmapped;
  };

  void add_pools_up_to(std::uint8_t last);
  Handle take_best_fit(Bytes size, std::uint8_t pool);
  Handle add_segment(Bytes size, std::uint8_t pool);
  Handle map_pages(Bytes size, std::uint8_t pool);
  void unmap_pages(Handle block);
  [[nodiscard]] bool spans(Handle first, Bytes size) const;
  [[nodiscard]] Bytes size_with_room_to_grow(Handle block) const;

  Handle add_block(const Block& block);
  Handle add_range(Bytes size, std::uint8_t pool);
  /// Cuts an unlisted block after `size` bytes, and returns the rest, also unlisted.
  Handle split(Handle block, Bytes size);
  /// Merges an unlisted block with neighbours that are in `state`, lists it, and returns what it has become.
  Handle settle(Handle block, State state);
  void absorb_next(Handle block);
  void enlist(Handle block);
  void delist(Handle block);

  bool expandable_;
  Bytes limit_;
  Bytes reserved_ = 0, next_address_ = 0;
  Count driver_calls_ = 0;
  std::vector<Block> blocks_;
  std::vector<Handle> spare_;
  std::vector<BlockPool> pools_;  // each stream's small pool, then its large one; then the same for graphs
};

}  // namespace rankcast
