#include "api/planning/advice.hpp"

#include "api/planning/launch/job_settings.hpp"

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

}  // namespace rankcast
