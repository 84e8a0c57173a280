// What a program from a file must keep to, so that checking and pricing it overflow nothing and end.
#pragma once

#include <string>

#include "program/program.hpp"

namespace rankcast::file {

/// These give what is wrong, or nothing. The operation's buffers and group exist.
std::string find_size_fault(const Program& program, const Op& op);
std::string find_size_fault(const Program& program, Extent extent);
std::string find_size_fault(const ProgramSet& program_set);

}  // namespace rankcast::file
