#pragma once

#include "model/resolution/settings.hpp"
#include "model/scenario.hpp"

namespace rankcast {

/// Before the defaults: without a cut-off, the longest sample is the sequence. Throws InputError.
void assume_longest_sample(const Value& lengths, Settings& settings);
/// Once the batch is settled: gives the job its lengths, and no longer sequences than they make.
void settle_samples(Scenario& job, const Value& lengths, Settings& settings);

}  // namespace rankcast
