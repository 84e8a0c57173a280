// Starts the workers of a measuring command and watches over them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/value.hpp"
#include "program/ids.hpp"

namespace rankcast {

enum class BackendKind : std::uint8_t { cpu, cuda };

std::string_view name_of(BackendKind backend);
/// Throws InputError.
BackendKind backend_named(std::string_view name);

/// Whether the workers were built with an MPI whose mpirun is installed.
bool can_start_several_ranks();

struct WorkerOptions {
  BackendKind backend = BackendKind::cpu;
  int threads = 0;         // of each rank; 0: an equal share of the cores
  double timeout_s = 600;  // the job ends when no rank has got anything done for this long
  std::string python;      // if set, this interpreter runs the PyTorch worker, which starts its own ranks
};

/// Serves `request`, an object with a `kind`, on `ranks` new processes of this machine. Where mpirun or srun has
/// started this process, it becomes one rank of that job instead, whose size `ranks` must be.
///
/// Returns {"backend", "ranks": [each rank's answer]}, or null on a launcher's ranks above 0. `on_event` gets what the
/// workers announce meanwhile. A failure or a hang throws, naming the rank and what it was doing. SIGINT, SIGTERM and
/// SIGHUP take their usual course once every process and file is gone.
Value run_workers(const WorkerOptions& options, Rank ranks, Value request,
                  const std::function<void(const Value& event)>& on_event = {});

}  // namespace rankcast
