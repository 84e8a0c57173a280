// The raw samples of a calibration, from which its profile can be fitted again on any machine.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/output_file.hpp"
#include "calibrate/measured.hpp"

namespace rankcast {

extern const OutputKind kSamplesOutput;

/// `failure` says why measuring ended early, if it did.
std::string samples_text(std::span<const ProbeRun> runs, const std::string& failure);

/// Throws InputError.
std::vector<ProbeRun> read_samples(const std::string& path);

}  // namespace rankcast
