#pragma once

#include "base/value.hpp"
#include "program/usage.hpp"

namespace rankcast {

/// Adds `tensor_bytes`, `tier_peak_bytes` and `collectives` to an entry of `ranks`, predicted or measured.
void add_usage(Value& entry, const RankUsage& usage);

}  // namespace rankcast
