// How a command and its workers talk. The command makes a folder, and passes it as a worker's one argument:
//
//   request.json    {"format", "kind", "ranks", "threads", "mpi_module", ...}, written by the command
//   events.jsonl    progress, one object a line, appended by rank 0
//   result.json     {"format", "backend", "ranks": [each rank's answer]}, written by rank 0
//   status-RANK     a WorkerStatus that the rank keeps mapped, so that it outlives a crash
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rankcast {

/// A worker refuses a request of another format, as when it was left behind by an older installation.
inline constexpr int kWorkerFormat = 1;

inline constexpr const char* kRequestFile = "/request.json";
inline constexpr const char* kEventsFile = "/events.jsonl";
inline constexpr const char* kResultFile = "/result.json";
inline constexpr const char* kStatusFilePrefix = "/status-";

/// A native worker's activity while MPI starts, which ends the process where it does not understand its launcher.
inline constexpr std::string_view kStartingMpi = "starting MPI";

struct WorkerStatus {
  enum class State : std::int32_t {
    running,  // or killed by a signal that cannot be caught
    finished,
    failed,     // see `error`
    bad_input,  // likewise
    crashed,    // see `signal`
    dismissed,  // by its launcher, because of another rank
  };

  State state = State::running;
  std::int32_t process = 0;
  std::int32_t signal = 0;
  bool waits_for_peers = false;
  std::uint64_t progress = 0;  // grows whenever the rank gets something done
  std::array<char, 256> activity{};
  std::array<char, 1024> error{};
};

}  // namespace rankcast
