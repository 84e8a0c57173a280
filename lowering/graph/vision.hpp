// A vision tower. Every tensor- and context-parallel rank runs all of it, on all images of its sequences.
#pragma once

#include <vector>

#include "lowering/graph/tracer.hpp"

namespace rankcast::graph {

/// The tokens that the images become, and then those of each of the tower's taps.
std::vector<Tensor> encode_images(Tracer& t, const Tower& tower);
/// `stream` with `features` in the place of, or added to, the rows of the images.
Tensor scatter_images(Tracer& t, const Tensor& stream, const Tensor& features);

}  // namespace rankcast::graph
