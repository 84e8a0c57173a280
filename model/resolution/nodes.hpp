// How a job's GPUs are spread over nodes.
#pragma once

#include <memory>

#include "machine/machine.hpp"
#include "model/resolution/settings.hpp"

namespace rankcast {

/// The machine with as many GPUs a node as the key `nodes` leaves it. `nodes` alone also sets `gpus`. Throws
/// InputError.
std::shared_ptr<const Machine> place_on_nodes(Settings& settings, const std::shared_ptr<const Machine>& machine);

}  // namespace rankcast
