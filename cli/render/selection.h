// --where, --sort and --limit, for any listing.
#pragma once

#include <string>
#include <string_view>

#include "cli/arguments.h"
#include "cli/render/listing.h"

namespace tensorhold::cli {

// "size>1GiB". Throws kInvalidArgument.
Selection::Condition parse_condition(std::string_view text);

// Throws kInvalidArgument for a field that the listing lacks, or a value that does not suit its field.
Listing select(Listing listing, const Selection& selection);

// Whether `text` is `pattern`, or matches it as a file's name would in a shell.
bool matches(const std::string& text, const std::string& pattern);

}  // namespace tensorhold::cli
