// The functions that every owner has.
#pragma once

#include "tensorhold/registry.h"

namespace tensorhold {

// A name that is registered already keeps its function, so that a new built-in never breaks a program.
void add_builtins(Registry& registry, const std::vector<Device>& gpus = {});

}  // namespace tensorhold
