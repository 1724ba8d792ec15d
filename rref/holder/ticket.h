// The text of a ticket.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/operations.h"

namespace tensorhold {

// "tht1-" and 72 hex digits: the four fields and a checksum, which catches accidents only. It is the
// secret, drawn by the owner, that keeps tickets from being guessed.
struct Ticket {
  std::uint64_t cluster = 0;
  MemberIndex owner = 0;
  Incarnation incarnation = 0;
  std::uint64_t secret = 0;

  // Ignores white space around the text, as a line from a file has. Throws kInvalidArgument.
  static Ticket parse(std::string_view text);
  std::string to_string() const;
};

// Throws kInvalidArgument unless a ticket with these terms can be used, and has an end.
void check_ticket_terms(Duration ttl, std::uint32_t uses);

}  // namespace tensorhold
