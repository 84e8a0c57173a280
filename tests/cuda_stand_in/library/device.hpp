// A stand-in for a GPU, behind NVIDIA's own headers. It computes on the host and is as unhelpful as the documentation
// allows: queued work runs only when the host waits for it, and then only what that wait is ordered after, so a missing
// dependency reads stale data every time. It yields no timings.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <string_view>

#include <cuda_runtime_api.h>

#include "base/units.hpp"

namespace rankcast::stand_in {

/// Reached when its stream has done `position` pieces of work.
struct Point {
  cudaStream_t stream = nullptr;
  Count position = 0;
};

struct Work {
  std::function<bool()> attempt;  // false while it waits for another rank
  Point after;
};

}  // namespace rankcast::stand_in

struct CUstream_st {
  std::deque<rankcast::stand_in::Work> pending;
  rankcast::Count done = 0;
  rankcast::Count last_collective = 0;
  bool destroyed = false;
};

namespace rankcast::stand_in {

/// Throws unless `condition` holds. The API call in progress then fails, and so does every later one.
void require(bool condition, std::string_view contract);

/// The host cannot touch it: it is mapped only while work runs. Fresh bytes are NaN.
class DeviceMemory {
 public:
  static constexpr Bytes kCapacity = 2 * kGiB;

  DeviceMemory();
  [[nodiscard]] bool contains(const void* address) const;
  /// Whether the bytes lie in one allocation, which its stream has made and not yet freed.
  [[nodiscard]] bool is_live(const void* address, Bytes bytes) const;
  void require_live(const void* address, Bytes bytes, std::string_view what) const;

  /// Null when it is full.
  void* reserve(Bytes bytes);
  void make_live(void* address);
  void release(void* address);
  void set_mapped(bool mapped) const;

  Bytes used = 0, peak = 0;

 private:
  struct Block {
    Bytes bytes;
    bool live;
  };
  std::byte* base_;
  std::map<const std::byte*, Block> blocks_;
};

class Device {
 public:
  /// The body of every API call. False if it, or anything before it, broke a contract.
  bool guard(const std::function<void()>& call);
  void violate(std::string_view contract);
  [[nodiscard]] const std::string& violation() const { return violation_; }
  /// Returns the violation, if any, and drops it with all pending work.
  std::string recover();

  cudaStream_t create_stream() { return &streams_.emplace_back(); }
  Point end_of(cudaStream_t stream) const;
  void enqueue(cudaStream_t stream, std::function<void()> work, Point after = {});
  void enqueue_collective(cudaStream_t stream, std::function<bool()> attempt);

  /// False if another rank has yet to do its part.
  bool try_to_reach(Point point);
  void reach(Point point);
  void finish_all();

  DeviceMemory memory;
  std::map<const std::byte*, Bytes> page_locked;
  bool in_host_function = false;

 private:
  std::list<CUstream_st> streams_;
  std::string violation_;
};

/// A C interface has nowhere else to keep its state.
Device& device();

}  // namespace rankcast::stand_in
