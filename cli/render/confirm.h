// Asking the user before something that cannot be undone.
#pragma once

#include <string_view>

#include "cli/render/listing.h"

namespace tensorhold::cli {

// Shows what is `doomed`, asks the `question`, and tells whether the user agreed. Without a terminal it
// throws kInvalidArgument, with a message that starts with the `risk`.
bool confirm(const Listing& doomed, std::string_view question, std::string_view risk);

}  // namespace tensorhold::cli
