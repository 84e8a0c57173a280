// Prices a program on a machine. docs/simulator.md describes the model.
#pragma once

#include <optional>
#include <vector>

#include "machine/machine.hpp"
#include "program/program.hpp"
#include "simulator/prediction.hpp"
#include "simulator/runtime_profile.hpp"

namespace rankcast {

/// The vectors that one rank read back in a steady step, in host order.
using RecordedCounts = std::vector<std::vector<Count>>;

struct SimulationOptions {
  bool timeline = false;
  bool interference = true;                     // overlapping communication and compute slow each other
  std::vector<RecordedCounts> recorded_counts;  // by program; empty: the program's expectations
  std::optional<RuntimeProfile> runtime;        // in place of the built-in profile and the machine's changes to it
};

/// The programs must pass check_programs. Safe to call from several threads at once.
Prediction simulate(const ProgramSet& program_set, const Machine& machine, const SimulationOptions& options = {});

}  // namespace rankcast
