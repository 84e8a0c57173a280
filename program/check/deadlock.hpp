#pragma once

#include <span>
#include <string>

#include "program/communicators.hpp"

namespace rankcast {

/// Describes a ring of collectives that wait for each other; empty if there is none. The collectives of each
/// communicator must match. A send is taken to block until its receive is posted.
std::string find_deadlock(const ProgramSet& program_set, const Communicators& communicators,
                          std::span<const Phase> phases);

}  // namespace rankcast
