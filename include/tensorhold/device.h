// Where a tensor's bytes live.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorhold {

struct Device {
  enum class Kind : std::uint8_t { kCpu, kCuda };

  Kind kind = Kind::kCpu;
  std::uint8_t index = 0;

  // "cpu", "cuda" or "cuda:N". Throws kInvalidArgument for anything else.
  static Device parse(std::string_view text);
  std::string to_string() const;

  friend bool operator==(Device, Device) = default;
};

}  // namespace tensorhold
