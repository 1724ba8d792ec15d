// --where, --sort and --limit, for any listing.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/render/listing.h"

namespace tensorhold::cli {

// Which rows of a listing to show, and in what order. A field is named by its key or its heading.
struct Selection {
  struct Condition {
    std::string field;
    std::string relation;  // =, !=, <, <=, > or >=
    std::string value;
  };

  std::vector<Condition> conditions;
  std::string sort;
  bool descending = false;
  std::optional<std::size_t> limit;
};

// Reads text like "size>1GiB". Throws kInvalidArgument.
Selection::Condition parse_condition(std::string_view text);

// Throws kInvalidArgument for a field that the listing lacks, or a value that does not suit its field.
Listing select(Listing listing, const Selection& selection);

// Whether `text` is `pattern`, or matches it as a file's name would in a shell.
bool matches(const std::string& text, const std::string& pattern);

}  // namespace tensorhold::cli
