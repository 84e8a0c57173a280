#include "simulator/timing/spans.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "program/streams.hpp"

namespace rankcast {
namespace {

std::vector<bool> mark_critical_path(const std::vector<Activity>& activities) {
  std::vector<bool> critical(activities.size());
  if (activities.empty()) return critical;
  auto link = static_cast<ActivityId>(std::ranges::max_element(activities, {}, &Activity::end) - activities.begin());
  for (; link != kNone; link = activities[link].cause) critical[link] = true;
  return critical;
}

}  // namespace

std::vector<std::vector<Span>> draw_spans(const ProgramSet& program_set, const StepTiming& timing) {
  const std::vector<bool> critical = mark_critical_path(timing.activities);
  std::vector<std::vector<Span>> spans(program_set.programs.size());
  for (std::size_t index = 0; index < timing.activities.size(); ++index) {
    const Activity& activity = timing.activities[index];
    const Op& op = *activity.task->op;
    std::string name = describe_op(program_set.programs[activity.program], op);
    if (activity.tasks > 1) name += fmt::format(" and {} more", activity.tasks - 1);
    spans[activity.program].push_back(
        {op.stream, op.kind, std::move(name), activity.start, activity.end, critical[index], activity.tasks});
  }
  for (std::vector<Span>& of_program : spans) std::ranges::stable_sort(of_program, {}, &Span::start);
  return spans;
}

}  // namespace rankcast
