// A job's programs as a file of JSON Lines. docs/program.md gives the format and its limits.
#pragma once

#include <string>
#include <string_view>

#include "program/program.hpp"
#include "program/summary.hpp"

namespace rankcast {

inline constexpr Bytes kMaxProgramFileBytes = 2 * kGiB;

struct ProgramFile {
  ProgramSet programs;
  JobSummary job;
};

/// Leaves out what only the executor needs: where the loss and the trained weights lie. Throws InputError where the
/// text would be too large to read.
std::string to_program_text(const ProgramSet& program_set, const JobSummary& job);

/// Whether a file that starts with `text` claims to hold programs.
bool is_program_text(std::string_view text);
/// The same for a path. A pipe is not looked into, since it can be read only once.
bool is_program_file(const std::string& path);

/// The result has passed check_programs. Throws InputError, naming `file`.
ProgramFile parse_program_text(std::string_view text, const std::string& file);
ProgramFile read_program_file(const std::string& path);

}  // namespace rankcast
