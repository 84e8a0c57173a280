// Several residual streams, side by side in each row, as transformers' modeling_deepseek_v4.py mixes them.
#pragma once

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

struct StreamReading {
  Tensor input;    // of the layer: one stream wide
  Tensor weights;  // with which its result and the old streams make the new ones
};

StreamReading read_streams(Tracer& t, const Tensor& streams, const HyperConnection& connection);
Tensor write_streams(Tracer& t, const Tensor& result, const Tensor& streams, const Tensor& weights,
                     const HyperConnection& connection);

}  // namespace rankcast::graph
