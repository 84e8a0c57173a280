// Changes a machine by what was measured or imported.
#pragma once

#include <string>
#include <vector>

#include "calibrate/fit.hpp"
#include "calibrate/import/import.hpp"

namespace rankcast {

/// The source of the figures that `calibrate` measures with this runtime's kernels.
std::string calibration_source(Runtime runtime);

class ProfileUpdate {
 public:
  /// Findings of other parts are ignored.
  ProfileUpdate(Machine& machine, const PartSet& parts) : machine_(&machine), before_(machine), parts_(parts) {}

  /// Facts take effect at once, and samples with fit().
  void add(ImportedLog findings, const std::string& source);
  /// Whatever its part.
  void state(const Fact& fact, const std::string& source);
  std::vector<CurveFit> fit();

  /// After fit(), makes kernels that were not run faster or slower by as much as a relative has turned out to be: fp8
  /// matmuls and attention follow a large 16-bit matmul, and fused memory-bound kernels follow PyTorch's copy.
  void keep_ratios_of_unmeasured();

  [[nodiscard]] const std::vector<Fact>& facts() const { return facts_; }
  [[nodiscard]] Machine& machine() const { return *machine_; }
  [[nodiscard]] bool covers(Part part) const { return parts_[static_cast<std::size_t>(part)]; }

 private:
  [[nodiscard]] bool was_fitted(const KernelWork& work) const;
  void keep_ratio(const KernelWork& unmeasured, const KernelWork& measured);

  Machine* machine_;
  Machine before_;
  PartSet parts_;
  std::vector<Sample> samples_;
  std::vector<Fact> facts_;
  std::vector<std::string> fitted_keys_;
};

}  // namespace rankcast
