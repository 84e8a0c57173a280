// What a config.json says of its checkpoint beyond the decoder's shapes: quantisation, a vision tower, extra heads.
#pragma once

#include "model/model_source.hpp"
#include "model/resolution/settings.hpp"

namespace rankcast {

/// Assumes `base_bits` where adapters train on a quantised checkpoint, and reports what is left out.
void read_checkpoint(const ModelSource& source, const Architecture& model, Settings& settings);

}  // namespace rankcast
