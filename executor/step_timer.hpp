// Times one step, its sections and, if asked, each operation, by events that are read only when the step is over.
#pragma once

#include <chrono>
#include <vector>

#include "executor/backend.hpp"
#include "worker/measurement.hpp"

namespace rankcast {

class StepTimer {
 public:
  /// The step begins, with every stream idle.
  StepTimer(const Program& program, Backend& backend, bool time_operations);

  /// Around each kernel, collective and transfer. The event follows the operation.
  void begin(const Op& op);
  [[nodiscard]] Event end(const Op& op);
  /// A section lasts until the compute stream has done what it was given in it.
  void end_section(Section section);

  /// Every stream is idle again. Fills in the times of both.
  void finish(StepSample& sample, StepRecord& record) const;

 private:
  /// An event, or on Stream::host the clock.
  struct Moment {
    Event event;
    Nanoseconds host_time = 0;
  };
  struct Interval {
    const Op* op = nullptr;
    Moment start, end;
  };
  struct SectionEnd {
    Section section = Section::forward;
    Moment moment;
  };

  [[nodiscard]] Moment mark(Stream stream) const;
  [[nodiscard]] Nanoseconds time_of(const Moment& moment) const;

  const Program& program_;
  Backend& backend_;
  bool time_operations_;
  Event origin_;
  std::chrono::steady_clock::time_point start_;
  std::vector<Interval> intervals_;
  std::vector<SectionEnd> sections_;
};

}  // namespace rankcast
