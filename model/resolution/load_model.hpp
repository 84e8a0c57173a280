#pragma once

#include <memory>

#include "model/architecture.hpp"
#include "model/resolution/settings.hpp"

namespace rankcast {

/// The model that the settings name, with the layers and adapters that they add. Throws InputError.
std::shared_ptr<const Architecture> load_model(Settings& settings);

}  // namespace rankcast
