#include "base/version.hpp"

namespace rankcast {

std::string_view version() { return RANKCAST_VERSION; }

}  // namespace rankcast
