#pragma once

namespace tensorhold {

// The build reads the project's version from this line.
inline constexpr const char* kVersion = "0.1.0";

}  // namespace tensorhold
