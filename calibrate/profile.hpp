// Changes a machine by what was measured or imported.
#pragma once

#include <string>
#include <vector>

#include "calibrate/fit.hpp"
#include "calibrate/import/import.hpp"

namespace rankcast {

class ProfileUpdate {
 public:
  /// Findings of other parts are ignored.
  ProfileUpdate(Machine& machine, const PartSet& parts) : machine_(&machine), before_(machine), parts_(parts) {}

  /// Facts take effect at once, and samples with fit().
  void add(ImportedLog findings, const std::string& source);
  /// Whatever its part.
  void state(const Fact& fact, const std::string& source);
  std::vector<CurveFit> fit();

  /// rankcast cannot run PyTorch's kernels, FlashAttention or fp8 products. After fit(), this makes each of them faster
  /// or slower by as much as a large product or a copy has turned out to be.
  void keep_ratios_of_unmeasured();

  [[nodiscard]] const std::vector<Fact>& facts() const { return facts_; }
  [[nodiscard]] Machine& machine() const { return *machine_; }
  [[nodiscard]] bool covers(Part part) const { return parts_[static_cast<std::size_t>(part)]; }

 private:
  void keep_ratio(const KernelWork& unmeasured, const KernelWork& measured);

  Machine* machine_;
  Machine before_;
  PartSet parts_;
  std::vector<Sample> samples_;
  std::vector<Fact> facts_;
};

}  // namespace rankcast
