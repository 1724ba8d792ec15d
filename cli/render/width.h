// How many columns of a terminal a text takes.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

namespace tensorhold::cli {

inline std::size_t width_of(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return text.size();
  // fmt knows which characters take two places, but tells only by how it pads.
  const std::size_t padding = fmt::formatted_size("{:<{}}", text, text.size()) - text.size();
  return text.size() - padding;
}

}  // namespace tensorhold::cli
