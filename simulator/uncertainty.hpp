// How far a prediction may be off. docs/accuracy.md gives the residuals that the ranges rest on.
#pragma once

#include <array>
#include <cstdint>

#include "machine/machine.hpp"
#include "simulator/prediction.hpp"

namespace rankcast {

enum class Verdict : std::uint8_t {
  fits,
  marginal,  // an error within the range would turn the answer, whichever it is
  does_not_fit,
  unknown,  // a setting that is not modelled could turn it; the figures are those of the nearest job
};

constexpr auto names_of(Verdict) {
  using enum Verdict;
  return std::to_array<Named<Verdict>>(
      {{fits, "fits"}, {marginal, "marginal"}, {does_not_fit, "does_not_fit"}, {unknown, "unknown"}});
}

/// Nine real runs in ten lie between figure / (1 + error) and figure * (1 + error).
struct Uncertainty {
  double time_error = 0;
  double memory_error = 0;
  Verdict verdict = Verdict::fits;
};

/// What the ranges depend on besides the machine and the prediction.
struct JobTraits {
  Runtime runtime = Runtime::torch;
  Count gpus = 1, ep = 1;
  DType compute_dtype = DType::bf16;
  double time_error = 0, memory_error = 0;  // from what the programs leave out or only assume
};

/// Its verdict is never unknown: that takes knowing what is not modelled.
Uncertainty uncertainty_of(const JobTraits& job, const Machine& machine, const Prediction& prediction);

}  // namespace rankcast
