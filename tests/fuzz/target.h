// What all fuzz targets share. Each defines fuzz(), and aborts through invariant() on a broken promise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

void fuzz(std::string_view input);

// What `read` gives, or nothing if it refused its input in the one way that is allowed.
template <class F>
auto unless_refused(F read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    invariant(error.code() == Code::kInvalidArgument, "bad input is an invalid argument");
    invariant(is_utf8(error.what()), "a message is UTF-8");
    return std::nullopt;
  }
}

}  // namespace tensorhold

// NOLINTNEXTLINE(readability-identifier-naming,misc-definitions-in-headers): one file of each program has it
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tensorhold::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
