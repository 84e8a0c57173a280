#pragma once

#include <chrono>
#include <mutex>
#include <string_view>

namespace rankcast {

/// One line on standard error that rewrites itself and is wiped at the end. Silent unless that is a terminal.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// `share` is from 0 to 1. Cheap, and safe from any thread.
  void update(double share, std::string_view text);

 private:
  const bool enabled_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace rankcast
