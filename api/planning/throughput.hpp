// The terms of tokens a second and of MFU. They are definitions, and so the same for every layout of a job.
#pragma once

#include "model/scenario.hpp"

namespace rankcast {

/// Under DPO a sample is two sequences.
double tokens_per_step(const Scenario& scenario);

/// The matmuls that training needs: forward, input gradients, the gradients of trained weights, and DPO's
/// reference model. Attention counts only the scores that its mask lets through. Recomputation and padding count
/// nothing.
double model_flops_per_token(const Scenario& scenario);

}  // namespace rankcast
