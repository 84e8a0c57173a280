// Finds what would make a program crash, hang or train wrongly, without running it.
#pragma once

#include <string>
#include <vector>

#include "program/program.hpp"

namespace rankcast {

/// One rank's faults: misuse of a buffer's life or bytes, leaks, races between streams, operands of the wrong tier or
/// size. Each message names the rank, phase, operation and buffer. Only the first few are given, as one fault often
/// causes many. The operands of a `recorded` program have no places, so nothing that concerns their bytes is checked.
std::vector<std::string> check_program(const Program& program, bool recorded = false);

/// The faults of every program, then mismatched collectives and deadlock across ranks. Empty if the program is sound.
std::vector<std::string> check_programs(const ProgramSet& program_set);

}  // namespace rankcast
