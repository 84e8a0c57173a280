// Where in a program's run an operation stands, for the checker's walks and messages.
#pragma once

#include <array>
#include <string>

#include "program/program.hpp"

namespace rankcast {

struct Site {
  const Program* program = nullptr;
  Phase phase = Phase::load;
  const Call* call = nullptr;
  const Op* op = nullptr;
};

/// The steady step comes twice, so that what one step leaves in flight is checked against the next.
inline constexpr std::array kCheckedPhases{Phase::load,        Phase::start,       Phase::first_step,
                                           Phase::steady_step, Phase::steady_step, Phase::save};

inline constexpr std::array kRecordedPhases{Phase::load, Phase::start, Phase::first_step, Phase::steady_step,
                                            Phase::save};

template <class Visitor>
void for_each_site(const Program& program, Phase phase, Visitor&& visit) {
  for (const Call& call : program.calls(phase)) {
    for (const Op& op : program.blocks[call.block].ops) visit(Site{&program, phase, &call, &op});
  }
}

/// "rank 3, first_step, backward of micro-batch 1, op 57 (matmul in lm_head, compute stream)"
std::string describe_site(const Site& site);

}  // namespace rankcast
