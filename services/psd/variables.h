// The TENSORHOLD_* variables.
#pragma once

#include <string>
#include <vector>

#include "settings.h"

namespace tensorhold::psd {

// Clients and orchestrators set variables with this prefix too, so an unknown one is no error. One
// that looks like a mistyped setting adds to `warnings`.
Source read_variables(const char* const* environment, std::vector<std::string>& warnings);

}  // namespace tensorhold::psd
