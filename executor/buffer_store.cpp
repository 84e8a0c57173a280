#include "executor/buffer_store.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "program/streams.hpp"

namespace rankcast {
namespace {

// How far pending releases may take a tier above its peak. Waiting for the compute stream costs little, since the new
// tensor's kernel would wait for it too. Waiting for another stream would undo the overlap that the program intends.
constexpr double kRoomBehindCompute = 1.01;
constexpr double kRoomBehindOthers = 1.25;
constexpr Bytes kLeastRoom = 256 * kKiB;

Bytes at_least_one(Bytes bytes) { return std::max<Bytes>(bytes, 1); }

}  // namespace

BufferStore::BufferStore(const Program& program, Backend& backend, InFlight& in_flight, DiskOptions disk)
    : program_(program),
      backend_(backend),
      in_flight_(in_flight),
      disk_options_(std::move(disk)),
      instances_(program),
      storage_(instances_.size()) {}

Storage& BufferStore::live(BufferId buffer, std::int32_t slot) {
  Storage& storage = storage_[instances_.index(buffer, slot)];
  if (storage.bytes < 0) throw std::logic_error(fmt::format("{} is not allocated", describe_buffer(program_, buffer)));
  return storage;
}

Storage& BufferStore::vacant(BufferId buffer, std::int32_t slot) {
  Storage& storage = storage_[instances_.index(buffer, slot)];
  if (storage.bytes < 0) return storage;
  throw std::logic_error(fmt::format("{} is allocated already", describe_buffer(program_, buffer)));
}

void BufferStore::allocate(BufferId buffer, std::int32_t slot, Bytes bytes) {
  Storage& storage = vacant(buffer, slot);
  const Tier tier = program_.buffers[buffer].tier;
  TierLevel& tier_level = levels_[static_cast<std::size_t>(tier)];
  tier_level.live += bytes;
  tier_level.most_live = std::max(tier_level.most_live, tier_level.live);
  make_room(tier, bytes);
  if (tier == Tier::nvme) {
    storage = {tier, nullptr, disk()->reserve(bytes), bytes};
  } else {
    storage = {tier, static_cast<std::byte*>(backend_.allocate(tier, at_least_one(bytes))), 0, bytes};
  }
  tier_level.held += bytes;
  tier_level.most_held = std::max(tier_level.most_held, tier_level.held);
}

void BufferStore::release(BufferId buffer, std::int32_t slot) {
  pending_.push_back(std::exchange(live(buffer, slot), {}));
  levels_[static_cast<std::size_t>(pending_.back().tier)].live -= pending_.back().bytes;
}

void BufferStore::rename(BufferId from, BufferId to, std::int32_t slot) {
  const Storage moved = std::exchange(live(from, slot), {});
  vacant(to, slot) = moved;
}

void BufferStore::make_room(Tier tier, Bytes bytes) {
  for (;;) {
    collect();
    const auto oldest = std::ranges::find_if(
        pending_, [&](const Storage& pending) { return pending.tier == tier && worth_awaiting(pending, bytes); });
    if (oldest == pending_.end()) return;
    for (std::size_t stream = 0; stream < kStreamCount; ++stream) {
      in_flight_.await(static_cast<Stream>(stream), oldest->last_use[stream]);
    }
  }
}

bool BufferStore::worth_awaiting(const Storage& pending, Bytes wanted) const {
  const TierLevel& tier_level = level(pending.tier);
  const bool behind_compute = pending.last_use[index_of(Stream::compute)] == std::ranges::max(pending.last_use);
  const double room =
      static_cast<double>(tier_level.most_live) * (behind_compute ? kRoomBehindCompute : kRoomBehindOthers);
  if (tier_level.held + wanted <= static_cast<Bytes>(room) + kLeastRoom) return false;
  for (std::size_t index = 0; index < kStreamCount; ++index) {
    const auto stream = static_cast<Stream>(index);
    if (!in_flight_.finished(stream, pending.last_use[index]) && !in_flight_.safe_to_await(stream)) return false;
  }
  return true;
}

bool BufferStore::unused(const Storage& storage) const {
  for (std::size_t stream = 0; stream < kStreamCount; ++stream) {
    const Ticket last_use = storage.last_use[stream];
    if (last_use != 0 && !in_flight_.finished(static_cast<Stream>(stream), last_use)) return false;
  }
  return true;
}

void BufferStore::collect() {
  if (pending_.empty()) return;
  in_flight_.poll();
  std::erase_if(pending_, [this](const Storage& pending) {
    const bool done = unused(pending);
    if (done) give_back(pending);
    return done;
  });
}

void BufferStore::give_back(const Storage& storage) {
  levels_[static_cast<std::size_t>(storage.tier)].held -= storage.bytes;
  if (storage.tier == Tier::nvme) {
    disk_->unreserve(storage.file_offset, storage.bytes);
  } else {
    backend_.free(storage.tier, storage.data, at_least_one(storage.bytes));
  }
}

void BufferStore::free_all() {
  for (const Storage& pending : std::exchange(pending_, {})) give_back(pending);
  for (Storage& storage : storage_) {
    if (storage.bytes >= 0) give_back(std::exchange(storage, {}));
  }
}

const std::shared_ptr<DiskFile>& BufferStore::disk() {
  if (!disk_) disk_ = std::make_shared<DiskFile>(disk_options_);
  return disk_;
}

}  // namespace rankcast
