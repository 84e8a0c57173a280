// `rankcast list`: the built-in models and machines.
#pragma once

#include <memory>
#include <vector>

#include "machine/machine.hpp"
#include "model/architecture.hpp"

namespace rankcast {

struct Catalogue {
  std::vector<std::shared_ptr<const Architecture>> models;
  std::vector<std::shared_ptr<const Machine>> machines;
};

Catalogue list_builtins(bool models = true, bool machines = true);

/// How the speed of the machine's matmuls is known, which is the best single guide to trusting it.
Basis profile_basis(const Machine& machine);

}  // namespace rankcast
