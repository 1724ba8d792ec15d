// Messages to header frames and back. The bodies of requests and replies pass through unread.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "transport/message.h"

namespace tensorhold {

// Overwrites `header`. A packet's data is not part of it.
void encode(const Message& message, std::string& header);

// Takes any bytes, at any alignment, and gives nothing for those that are not a message. Enumerations
// in the result are in range; all else is for its users to check. A packet refers to `data`.
std::optional<Message> decode(std::span<const std::byte> header, Buffer data);

}  // namespace tensorhold
