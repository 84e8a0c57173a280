#include "calibrate/profile.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "calibrate/link_limits.hpp"
#include "machine/profile.hpp"

namespace rankcast {

std::string calibration_source(Runtime runtime) {
  return runtime == Runtime::torch ? "rankcast calibrate, with PyTorch"
                                   : "rankcast calibrate, with rankcast's executor";
}

void ProfileUpdate::add(ImportedLog findings, const std::string& source) {
  if (findings.intra_node && covers(Part::system)) machine_->intra_node = *findings.intra_node;
  for (const Fact& fact : findings.facts) {
    if (covers(fact.part)) state(fact, source);
  }
  for (Sample& sample : findings.samples) {
    if (covers(part_of_curve(curve_of(*machine_, sample)))) samples_.push_back(std::move(sample));
  }
}

void ProfileUpdate::state(const Fact& fact, const std::string& source) {
  state_figure(*machine_, fact.key, fact.value, fact.basis, source);
  std::erase_if(facts_, [&](const Fact& earlier) { return earlier.key == fact.key; });
  facts_.push_back(fact);
}

std::vector<CurveFit> ProfileUpdate::fit() {
  constexpr const char* kSource = "the rate of collectives";
  for (const Fact& fact : link_rates_needed(*machine_, samples_)) state(fact, kSource);
  std::vector<CurveFit> fits = fit_machine(*machine_, samples_);
  for (const CurveFit& fit : fits) fitted_keys_.insert(fitted_keys_.end(), fit.keys.begin(), fit.keys.end());
  if (std::ranges::find(fits, "network", &CurveFit::curve) == fits.end()) return fits;
  if (const std::optional<Fact> fact = slower_nics(*machine_)) state(*fact, kSource);
  return fits;
}

bool ProfileUpdate::was_fitted(const KernelWork& work) const {
  return std::ranges::count(fitted_keys_, curve_of(work) + ".efficiency") > 0;
}

void ProfileUpdate::keep_ratio(const KernelWork& unmeasured, const KernelWork& measured) {
  const std::string key = curve_of(unmeasured) + ".efficiency";
  // What PyTorch has shown on this machine, now or earlier, is better than any ratio.
  if (!was_fitted(measured) || origin_of(*machine_, key).source == calibration_source(Runtime::torch)) return;
  const auto change = [&](const KernelWork& work) {
    return device_seconds(*machine_, work, 1).work / device_seconds(before_, work, 1).work;
  };
  const double efficiency = Figures(*machine_).at(key).value() * change(unmeasured) / change(measured);
  state_figure(*machine_, key, std::clamp(efficiency, 1e-3, 1e6), Basis::derived,
               fmt::format("its ratio in the base to {} ({})", curve_of(measured),
                           origin_of(*machine_, curve_of(measured) + ".efficiency").source));
}

void ProfileUpdate::keep_ratios_of_unmeasured() {
  constexpr double kLargeEdge = 8192;
  constexpr double kLargeBytes = 1e9;
  const MatmulWork matmul{1, kLargeEdge, kLargeEdge, kLargeEdge};
  if (machine_->device.supports(DType::fp8)) {
    keep_ratio(MatmulWork{1, kLargeEdge, kLargeEdge, kLargeEdge, DType::fp8}, matmul);
  }
  for (const AttentionFamily family : {AttentionFamily::flash2, AttentionFamily::tuned}) {
    if (family == AttentionFamily::tuned && machine_->device.tuned_attention == 0) continue;
    for (const Direction direction : {Direction::forward, Direction::backward}) {
      keep_ratio(AttentionWork{{direction, AttentionKind::flash, true, 4, 8192, 32, 32, 128, 128}, family}, matmul);
    }
  }
  const StreamingWork copy{StreamingKind::copy, kLargeBytes, true};
  for (std::size_t kind = 0; kind < kStreamingKindCount; ++kind) {
    keep_ratio(StreamingWork{static_cast<StreamingKind>(kind), kLargeBytes}, copy);
  }
}

}  // namespace rankcast
