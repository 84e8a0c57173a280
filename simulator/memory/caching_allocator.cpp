#include "simulator/memory/caching_allocator.hpp"

#include <algorithm>
#include <span>

#include "program/streams.hpp"

namespace rankcast {
namespace {

// From c10/core/AllocatorConfig.h.
constexpr Bytes kBlockGrain = 512;
constexpr Bytes kLargestSmallRequest = kMiB;
constexpr Bytes kSmallSegment = 2 * kMiB;
constexpr Bytes kLargeSegment = 20 * kMiB;
constexpr Bytes kSmallestOwnSegment = 10 * kMiB;
constexpr Bytes kSegmentGrain = 2 * kMiB;

/// An expandable pool's addresses: more than any job asks for, and a whole number of pages.
constexpr Bytes kExpandableRange = kLargeSegment << 32U;

bool is_small_pool(std::uint8_t pool) { return pool % 2 == 0; }
Bytes page_size_of(std::uint8_t pool) { return is_small_pool(pool) ? kSmallSegment : kLargeSegment; }

}  // namespace

CachingAllocator::CachingAllocator(AllocatorMode mode, Bytes limit)
    : expandable_(mode == AllocatorMode::expandable_segments), limit_(limit) {}

Bytes CachingAllocator::segment_size(Bytes bytes) {
  const Bytes size = round_up(bytes, kBlockGrain);
  if (size <= kLargestSmallRequest) return kSmallSegment;
  return size < kSmallestOwnSegment ? kLargeSegment : round_up(size, kSegmentGrain);
}

CachingAllocator::Handle CachingAllocator::allocate(Bytes bytes, Stream stream, Pool kind) {
  const Bytes size = round_up(bytes, kBlockGrain);
  const auto pool = static_cast<std::uint8_t>((kind == Pool::graph ? kFirstGraphPool : 0) + 2 * index_of(stream) +
                                              (size > kLargestSmallRequest ? 1 : 0));
  if (pools_.size() <= pool) [[unlikely]]
    add_pools_up_to(pool);
  Handle block = take_best_fit(size, pool);
  if (block == kNone) block = expandable_ ? map_pages(size, pool) : add_segment(segment_size(size), pool);
  if (block == kNone) return kNone;

  const Bytes rest = blocks_[block].size - size;
  if (is_small_pool(pool) || expandable_ ? rest >= kBlockGrain : rest > kLargestSmallRequest)
    enlist(split(block, size));
  blocks_[block].state = State::used;
  return block;
}

void CachingAllocator::add_pools_up_to(std::uint8_t last) {
  for (auto pool = static_cast<std::uint8_t>(pools_.size()); pool <= last; ++pool) {
    pools_.push_back({FreeList(is_small_pool(pool) ? kBlockGrain : kLargestSmallRequest)});
  }
}

void CachingAllocator::free(Handle block) { settle(block, State::free); }

void CachingAllocator::flush() {
  for (const BlockPool& pool : std::span(pools_).first(std::min(pools_.size(), kFirstGraphPool))) {
    for (const auto& [size, address, block] : pool.free.entries()) {
      if (expandable_) {
        unmap_pages(block);
      } else if (blocks_[block].previous == kNone && blocks_[block].next == kNone) {
        delist(block);
        spare_.push_back(block);
        reserved_ -= size;
        ++driver_calls_;
      }
    }
  }
}

CachingAllocator::Handle CachingAllocator::take_best_fit(Bytes size, std::uint8_t pool) {
  const FreeList& free = pools_[pool].free;
  const FreeList::Entry* best = free.first_from(size);
  if (best == nullptr) return kNone;
  // A block that could grow counts as that large, so it is taken last.
  while (expandable_ && size_with_room_to_grow(best->block) > best->size) {
    const FreeList::Entry* next = free.first_from(best->size, best->address + 1);
    if (next == nullptr || size_with_room_to_grow(next->block) >= size_with_room_to_grow(best->block)) break;
    best = next;
  }
  const Handle block = best->block;
  delist(block);
  return block;
}

Bytes CachingAllocator::size_with_room_to_grow(Handle block) const {
  const Handle next = blocks_[block].next;
  return blocks_[block].size + (next != kNone && blocks_[next].state == State::unmapped ? blocks_[next].size : 0);
}

CachingAllocator::Handle CachingAllocator::add_segment(Bytes size, std::uint8_t pool) {
  if (size > limit_ - reserved_) return kNone;
  reserved_ += size;
  ++driver_calls_;
  return add_range(size, pool);
}

/// Backs the lowest stretch of free and unmapped addresses that is long enough.
CachingAllocator::Handle CachingAllocator::map_pages(Bytes size, std::uint8_t pool) {
  if (pools_[pool].unmapped.empty()) settle(add_range(kExpandableRange, pool), State::unmapped);
  Handle first = kNone;
  for (const Handle hole : pools_[pool].unmapped) {
    const Handle previous = blocks_[hole].previous;
    const Handle start = previous != kNone && blocks_[previous].state == State::free ? previous : hole;
    if ((first == kNone || address_of(start) < address_of(first)) && spans(start, size)) first = start;
  }
  if (first == kNone) return kNone;

  const Bytes end = round_up(address_of(first) + size, page_size_of(pool));
  while (blocks_[first].state != State::free || size_of(first) < size) {
    const Handle hole = blocks_[first].state == State::free ? blocks_[first].next : first;
    const Bytes pages = std::min(size_of(hole), end - address_of(hole));
    if (pages > limit_ - reserved_) return kNone;
    reserved_ += pages;
    ++driver_calls_;
    delist(hole);
    if (pages < size_of(hole)) enlist(split(hole, pages));
    first = settle(hole, State::free);
  }
  delist(first);
  return first;
}

bool CachingAllocator::spans(Handle first, Bytes size) const {
  for (Handle block = first; block != kNone && blocks_[block].state != State::used; block = blocks_[block].next) {
    size -= size_of(block);
    if (size <= 0) return true;
  }
  return false;
}

void CachingAllocator::unmap_pages(Handle block) {
  const Bytes page = page_size_of(blocks_[block].pool);
  const Bytes begin = round_up(address_of(block), page);
  const Bytes end = (address_of(block) + size_of(block)) / page * page;
  if (begin >= end) return;
  delist(block);
  Handle pages = block;
  if (begin > address_of(block)) {
    pages = split(block, begin - address_of(block));
    enlist(block);
  }
  if (size_of(pages) > end - begin) enlist(split(pages, end - begin));
  settle(pages, State::unmapped);
  reserved_ -= end - begin;
  ++driver_calls_;
}

CachingAllocator::Handle CachingAllocator::add_block(const Block& block) {
  if (spare_.empty()) {
    blocks_.push_back(block);
    return static_cast<Handle>(blocks_.size() - 1);
  }
  const Handle handle = spare_.back();
  spare_.pop_back();
  blocks_[handle] = block;
  return handle;
}

CachingAllocator::Handle CachingAllocator::add_range(Bytes size, std::uint8_t pool) {
  next_address_ += size;
  return add_block({next_address_ - size, size, kNone, kNone, pool, State::free});
}

CachingAllocator::Handle CachingAllocator::split(Handle block, Bytes size) {
  const Block whole = blocks_[block];
  const Handle rest = add_block({whole.address + size, whole.size - size, block, whole.next, whole.pool, whole.state});
  if (whole.next != kNone) blocks_[whole.next].previous = rest;
  blocks_[block].next = rest;
  blocks_[block].size = size;
  return rest;
}

CachingAllocator::Handle CachingAllocator::settle(Handle block, State state) {
  blocks_[block].state = state;
  if (const Handle next = blocks_[block].next; next != kNone && blocks_[next].state == state) {
    delist(next);
    absorb_next(block);
  }
  if (const Handle previous = blocks_[block].previous; previous != kNone && blocks_[previous].state == state) {
    delist(previous);
    absorb_next(previous);
    block = previous;
  }
  enlist(block);
  return block;
}

void CachingAllocator::absorb_next(Handle block) {
  Block& front = blocks_[block];
  const Block& back = blocks_[front.next];
  spare_.push_back(front.next);
  front.size += back.size;
  front.next = back.next;
  if (front.next != kNone) blocks_[front.next].previous = block;
}

void CachingAllocator::enlist(Handle block) {
  BlockPool& pool = pools_[blocks_[block].pool];
  if (blocks_[block].state == State::unmapped) {
    pool.unmapped.push_back(block);
  } else {
    pool.free.insert({size_of(block), address_of(block), block});
  }
}

void CachingAllocator::delist(Handle block) {
  BlockPool& pool = pools_[blocks_[block].pool];
  if (blocks_[block].state == State::unmapped) {
    std::erase(pool.unmapped, block);
  } else {
    pool.free.erase(size_of(block), address_of(block));
  }
}

}  // namespace rankcast
