// How far a reader has come in a table's changes. See Note [Changes].
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorhold {

struct Cursor {
  struct Place {
    std::uint64_t log = 0;
    std::uint64_t position = 0;
  };

  // Passes over white space around the text. Throws kInvalidArgument.
  static Cursor parse(std::string_view text);
  std::string text() const;

  // Whether both are of one table and its same logs, and this is nowhere ahead of `other`.
  bool leads_to(const Cursor& other) const;

  // The latest cursor that leads to all of them. Empty if there is none, or one of the texts is.
  static std::optional<Cursor> earliest(const std::vector<std::string>& texts);

  std::uint64_t name_hash = 0;
  std::uint64_t generation = 0;
  std::vector<Place> places;  // by partition
};

}  // namespace tensorhold
