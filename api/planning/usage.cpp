#include "api/planning/usage.hpp"

namespace rankcast {

void add_usage(Value& entry, const RankUsage& usage) {
  const TensorBytes& bytes = usage.tensor_bytes;
  entry["tensor_bytes"] = Value::object({{"at_rest", bytes.at_rest},
                                         {"forward", bytes.forward},
                                         {"backward", bytes.backward},
                                         {"step", bytes.step},
                                         {"peak", bytes.peak}});
  for (std::size_t tier = 0; tier < kTierCount; ++tier) {
    entry["tier_peak_bytes"][name_of(static_cast<Tier>(tier))] = usage.tier_peaks[tier];
  }
  for (std::size_t kind = 0; kind < kCountedCollectives; ++kind) {
    const Traffic& traffic = usage.collectives[kind];
    entry["collectives"][name_of(static_cast<CollectiveKind>(kind))] =
        Value::object({{"calls", traffic.calls}, {"bytes", traffic.bytes}});
  }
}

}  // namespace rankcast
