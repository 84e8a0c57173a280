#include "simulator/timing/spans.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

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

/// A pass may be several calls, between which those of another pass run.
std::vector<PassSpan> passes_of(const Program& program, const RankTiming& timing) {
  using Kind = PassSpan::Kind;
  std::map<std::tuple<std::int32_t, std::int32_t, Section>, PassSpan> found;
  const std::vector<Call>& calls = program.calls(Phase::steady_step);
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const Call& call = calls[index];
    const auto [start, end] = timing.calls[index];
    if (call.stage == kNone || end == 0) continue;
    const PassSpan first{.stage = call.stage, .micro_batch = call.micro_batch, .start = start};
    PassSpan& pass =
        found.try_emplace({call.stage, call.micro_batch, program.blocks[call.block].section}, first).first->second;
    pass.end = end;
    pass.paired |= call.paired;
  }
  std::vector<PassSpan> passes;
  for (auto [key, pass] : found) {
    const Section section = std::get<Section>(key);
    const bool split = found.contains({pass.stage, pass.micro_batch, Section::weight_gradient});
    if (section == Section::backward) pass.kind = split ? Kind::input_gradient : Kind::backward;
    if (section == Section::weight_gradient) pass.kind = Kind::weight_gradient;
    passes.push_back(pass);
  }
  std::ranges::stable_sort(passes, {}, &PassSpan::start);
  return passes;
}

}  // namespace

std::vector<RankSchedule> draw_schedule(const ProgramSet& program_set, const StepTiming& timing) {
  std::vector<RankSchedule> schedule;
  std::vector<bool> seen(program_set.programs.size());
  std::set<std::pair<std::int32_t, std::int32_t>> openings;  // the ranks of a stage all begin with the same pass
  for (const std::int32_t program : program_set.program_of_rank) {
    if (seen[program]) continue;
    seen[program] = true;
    std::vector<PassSpan> passes = passes_of(program_set.programs[program], timing.ranks[program]);
    if (passes.empty() || !openings.emplace(passes[0].stage, passes[0].micro_batch).second) continue;
    schedule.push_back({program_set.programs[program].rank, std::move(passes)});
  }
  if (schedule.size() == 1) schedule.clear();
  return schedule;
}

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
