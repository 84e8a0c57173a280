#include "api/planning/advice.hpp"

#include "api/planning/launch/job_settings.hpp"
#include "search/changes.hpp"

namespace rankcast {

search::Advice advise(const ScenarioInputs& inputs, const Simulation& simulation) {
  const search::Trial job{Value::object(), simulation.resolved, simulation.prediction,
                          fullness_of(*simulation.scenario().machine, simulation.prediction)};
  return search::find_remedies(inputs, job, 0);
}

Value where_to_set(const search::Tip& tip) {
  Value places = Value::object();
  for (const Value::Member& change : tip.changes.members()) {
    if (std::string where = where_to_set(tip.trial.resolved, change.key); !where.empty()) places[change.key] = where;
  }
  return places;
}

Value to_value(const search::Advice& advice) {
  return Value::object(
      {{"remedies", to_value(advice.remedies)}, {"futile", to_value(advice.futile)}, {"complete", advice.complete}});
}

Value to_value(const std::vector<search::Tip>& tips) {
  Value list = Value::list();
  for (const search::Tip& tip : tips) {
    const Simulation simulation = simulation_of(tip.trial.resolved, tip.trial.prediction);
    const Verdict verdict = simulation.uncertainty.verdict;
    list.push_back(Value::object({{"changes", tip.changes},
                                  {"flags", search::as_flags(tip.changes)},
                                  {"note", tip.note},
                                  {"where", where_to_set(tip)},
                                  {"fits", verdict == Verdict::unknown ? Value() : Value(simulation.fits())},
                                  {"verdict", name_of(verdict)},
                                  {"needed_device_bytes", needed_device_bytes(simulation.prediction)},
                                  {"peak_host_bytes", simulation.overall_peak().host},
                                  {"step_time_s", simulation.step_seconds()},
                                  {"tokens_per_s_per_gpu", simulation.tokens_per_s_per_gpu()}}));
  }
  return list;
}

}  // namespace rankcast
