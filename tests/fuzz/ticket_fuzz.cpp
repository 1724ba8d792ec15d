// Any text is refused, or holds the one spelling of a ticket. Any ticket reads back.
#include <cstring>

#include "fuzz/target.h"
#include "rref/holder/ticket.h"

namespace tensorhold {

void fuzz(std::string_view input) {
  if (const auto ticket = unless_refused([&] { return Ticket::parse(input); })) {
    invariant(input.find(ticket->to_string()) != std::string_view::npos, "a ticket has one spelling");
  }

  // No mutation finds a checksum, so the input also serves as a ticket's fields.
  Ticket made;
  if (input.size() < sizeof made) return;
  std::memcpy(&made, input.data(), sizeof made);
  const Ticket read = Ticket::parse(made.to_string());
  invariant(read.cluster == made.cluster && read.owner == made.owner &&
                read.incarnation == made.incarnation && read.secret == made.secret,
            "a ticket reads back");
}

}  // namespace tensorhold
