// The loading side of tensorhold/plugin.h.
#pragma once

#include <string>

#include "tensorhold/registry.h"

namespace tensorhold {

// The library stays loaded for the life of the process. Throws kInvalidArgument.
void load_plugin(const std::string& path, Registry& registry);

}  // namespace tensorhold
