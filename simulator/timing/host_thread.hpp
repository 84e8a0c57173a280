// A rank's host thread. Nothing slows it but its own waits, so it runs ahead of the clock as far as it can and stamps
// each task with the time at which it is issued.
#pragma once

#include <span>
#include <vector>

#include "simulator/timing/streams.hpp"

namespace rankcast {

class HostThread {
 public:
  HostThread(const Script& script, const StepRules& rules, std::span<const CudaMallocCall> stalls);

  [[nodiscard]] bool finished() const { return call_ == script_->calls.size(); }
  [[nodiscard]] bool can_run(const RankStreams& streams) const { return streams.reached(awaited_) && !finished(); }
  /// Issues tasks until it must wait.
  void run(RankStreams& streams);
  [[nodiscard]] Nanoseconds clock() const { return clock_; }

  /// Once the streams have drained.
  [[nodiscard]] std::vector<DelayedRelease> take_releases(RankStreams& streams);
  [[nodiscard]] std::vector<HostMark> take_marks() { return std::move(drawn_marks_); }

 private:
  // Each of these returns false where the host must wait first, and is then called again.
  bool issue(const Task& task, Position position, RankStreams& streams);
  bool serve_stalls(Position position, const RankStreams& streams);
  bool pass(Ticket ticket, const RankStreams& streams);
  bool pass_all(StreamMask mask, const RankStreams& streams);

  void mark(Position position);
  void place_passed_fences(RankStreams& streams);
  void forget_past_marks(RankStreams& streams);

  const Script* script_;
  std::span<const CudaMallocCall> stalls_;  // yet to come
  const StepRules* rules_;

  std::size_t call_ = 0, task_ = 0;
  Position call_start_ = 0;
  bool paid_ = false;  // the next task's host time is already on the clock
  Nanoseconds clock_ = 0;
  ActivityId cause_ = kNone;
  Ticket awaited_;
  std::vector<Ticket> events_;
  std::vector<DelayedRelease> releases_;  // by fence
  std::vector<HostMark> marks_;           // that fences may still need
  std::vector<HostMark> drawn_marks_;     // for a timeline, about one in each grain
  std::size_t marks_before_forgetting_ = 0;
};

}  // namespace rankcast
