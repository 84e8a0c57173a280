// How the files that commands write are recognised again, those of earlier releases too.
#pragma once

#include "base/output_file.hpp"

namespace rankcast {

extern const OutputKind kPageOutput;
extern const OutputKind kTraceOutput;
extern const OutputKind kTableOutput;

}  // namespace rankcast
