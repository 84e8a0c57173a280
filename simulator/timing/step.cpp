// Ranks affect each other only through the start of a collective. So a rank that waits for none runs on by itself,
// and one that does never gets ahead of the earliest event of any other.
#include "simulator/timing/step.hpp"

#include <algorithm>
#include <queue>
#include <stdexcept>

#include "model/error.hpp"
#include "simulator/timing/host_thread.hpp"
#include "simulator/timing/streams.hpp"

namespace rankcast {
namespace {

constexpr Nanoseconds kLongestStep = 1'000'000'000'000'000'000;  // leaves room to add any one duration

[[noreturn]] void refuse_endless_step() {
  throw InputError({.problem = "one step of this job would take more than 30 years",
                    .remedy = "Check seq_len, the batch and the machine's figures"});
}

struct RankRun {
  HostThread host;
  RankStreams streams;

  void play_instant() {
    streams.advance();
    streams.dispatch();
    while (host.can_run(streams)) {
      host.run(streams);
      streams.dispatch();
    }
    streams.settle();
  }
};

/// The members that have arrived at a meeting's next collective.
struct Rendezvous {
  std::size_t expected = 0;
  std::vector<std::pair<std::size_t, Stream>> present;  // programs and their streams
  Arrival last;
  const Task* slowest = nullptr;
};

class StepClock {
 public:
  StepClock(std::span<const Script> scripts, const Meetings& meetings, const StepRules& rules,
            std::span<const std::vector<DriverVisit>> stalls)
      : meetings_(meetings), rules_(rules) {
    for (const std::vector<Party>& parties : meetings.parties) {
      const auto members = std::ranges::count_if(parties, [](const Party& party) { return party.group != kNone; });
      rendezvous_.push_back({.expected = static_cast<std::size_t>(members)});
    }
    ranks_.reserve(scripts.size());
    for (std::size_t program = 0; program < scripts.size(); ++program) {
      std::vector<bool> alone;
      for (const MeetingId meeting : meetings.of_group[program]) alone.push_back(rendezvous_[meeting].expected == 1);
      ranks_.push_back({{scripts[program], rules, stalls.empty() ? std::span<const DriverVisit>() : stalls[program]},
                        {static_cast<std::int32_t>(program), scripts[program].is_pacer, std::move(alone), rules,
                         timing_.activities}});
      agenda_.emplace(0, program);
    }
  }

  StepTiming run() {
    while (!agenda_.empty()) {
      const auto [time, program] = agenda_.top();
      agenda_.pop();
      if (time == ranks_[program].streams.next_event()) play(program);
    }
    for (const RankRun& rank : ranks_) {
      if (!rank.host.finished() || !rank.streams.drained()) throw std::logic_error("the plan deadlocks");
      timing_.duration = std::max({timing_.duration, rank.host.clock(), rank.streams.now()});
    }
    for (RankRun& rank : ranks_) {
      RankTiming& timing = timing_.ranks.emplace_back(rank.streams.finish(timing_.duration));
      timing.releases = rank.host.take_releases(rank.streams);
      if (rules_.keeps_activities) timing.host_marks = rank.host.take_marks();
    }
    return std::move(timing_);
  }

 private:
  using Appointment = std::pair<Nanoseconds, std::size_t>;  // stale unless that is still the program's next event

  void play(std::size_t program) {
    RankRun& rank = ranks_[program];
    RankStreams& streams = rank.streams;
    do {
      rank.play_instant();
      for (const Arrival& arrival : streams.arrivals()) arrive(program, arrival);
      streams.arrivals().clear();
      if (streams.next_event() == kNever) return;
      if (streams.next_event() > kLongestStep) refuse_endless_step();
    } while (!streams.awaits_others() || agenda_.empty() || streams.next_event() <= agenda_.top().first);
    agenda_.emplace(streams.next_event(), program);
  }

  void arrive(std::size_t program, const Arrival& arrival) {
    Rendezvous& meeting = rendezvous_[meetings_.of_group[program][arrival.task->subject]];
    const bool first = meeting.present.empty();
    if (first || arrival.time > meeting.last.time) meeting.last = arrival;
    if (first || arrival.task->duration > meeting.slowest->duration) meeting.slowest = arrival.task;
    meeting.present.emplace_back(program, arrival.task->stream);
    if (meeting.present.size() < meeting.expected) return;

    for (const auto& [member, stream] : meeting.present) {
      RankStreams& streams = ranks_[member].streams;
      const Nanoseconds before = streams.next_event();
      streams.admit(stream, meeting.last, *meeting.slowest);
      if (member != program && streams.next_event() < before) agenda_.emplace(streams.next_event(), member);
    }
    meeting.present.clear();
  }

  const Meetings& meetings_;
  const StepRules& rules_;
  StepTiming timing_;
  std::vector<RankRun> ranks_;
  std::vector<Rendezvous> rendezvous_;  // by meeting
  std::priority_queue<Appointment, std::vector<Appointment>, std::greater<>> agenda_;
};

}  // namespace

StepTiming time_step(std::span<const Script> scripts, const Meetings& meetings, const StepRules& rules,
                     std::span<const std::vector<DriverVisit>> stalls) {
  return StepClock(scripts, meetings, rules, stalls).run();
}

}  // namespace rankcast
