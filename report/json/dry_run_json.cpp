#include "report/json/dry_run_json.hpp"

namespace rankcast {

Value recording_value(const DryRun& run) {
  Value recording = Value::object({{"confinement", run.confinement}, {"step", run.step}});
  for (const auto& [name, version] : run.versions) recording["versions"][name] = version;
  recording["ranks"] = Value::list();
  for (const RecordedRank& rank : run.ranks) {
    recording["ranks"].push_back(Value::object({{"rank", rank.rank},
                                                {"peak_requested_bytes", rank.requested},
                                                {"peak_allocated_bytes", rank.allocated},
                                                {"peak_reserved_bytes", rank.reserved}}));
  }
  return recording;
}

}  // namespace rankcast
