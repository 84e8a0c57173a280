// From the raw times that workers announce to samples and facts.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.hpp"
#include "calibrate/profile.hpp"
#include "worker/probe.hpp"

namespace rankcast {

struct JobShape {
  Rank ranks = 1, per_node = 1;
};

/// One job of workers, and what it has announced so far.
struct ProbeRun {
  explicit ProbeRun(std::vector<Probe> asked) : probes(std::move(asked)), seconds(probes.size()) {}

  /// Returns the name of the part that the event was about.
  std::string_view take(const Value& event);
  /// The backend's own, and one for each reason for which probes gave no sample.
  [[nodiscard]] std::vector<std::string> warnings() const;

  std::vector<Probe> probes;
  std::vector<std::vector<double>> seconds;  // of each probe's repeats; none where it was left out
  std::size_t visited = 0;                   // probes before this have had their first turn
  JobShape shape;
  Value system;                 // as executor/benchmarks/probing.hpp describes it
  std::vector<Value> problems;  // the events that told of an error, or of something that the machine lacks
};

/// The repeats of one probe in all runs of one shape.
struct ProbeTiming {
  const Probe* probe = nullptr;
  JobShape shape;
  std::vector<double> seconds;
};

/// What a probe asks of rank 0; nothing for the probes that no formula prices, or that such a job cannot run.
std::optional<Work> work_of(const Probe& probe, JobShape shape);

/// The parts of which some run has timed every probe that it could.
PartSet finished_parts(std::span<const ProbeRun> runs);

/// With `own_node`, the machine also takes the cores, the memory and the number of ranks of the measured node.
/// Returns the costs of software, which are no figures of the machine.
std::vector<Fact> add_measurements(std::span<const ProbeRun> runs, bool own_node, ProfileUpdate& update);

}  // namespace rankcast
