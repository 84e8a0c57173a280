// From the engine's activities to the spans of a timeline.
#pragma once

#include <vector>

#include "simulator/prediction.hpp"
#include "simulator/timing/step.hpp"

namespace rankcast {

/// By program, each in order of start. The critical path is the chain of causes behind the activity that ends last.
std::vector<std::vector<Span>> draw_spans(const ProgramSet& program_set, const StepTiming& timing);

/// The passes of one rank of each pipeline stage, in the order of the ranks. Empty without a pipeline.
std::vector<RankSchedule> draw_schedule(const ProgramSet& program_set, const StepTiming& timing);

}  // namespace rankcast
