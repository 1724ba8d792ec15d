#include "rref/holder/ticket.h"

#include <charconv>

#include "core/fail.h"
#include "core/text.h"
#include "protocol/cluster_map.h"

namespace tensorhold {
namespace {

constexpr std::string_view kPrefix = "tht1-";
constexpr Duration kMaxTicketTtl = std::chrono::hours(24 * 365);

// A field that is not hex reads as 0, and fails the comparison in parse().
template <class T>
T take_hex(std::string_view& text) {
  const std::string_view digits = text.substr(0, 2 * sizeof(T));
  text.remove_prefix(digits.size());
  T number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
  return number;
}

}  // namespace

std::string Ticket::to_string() const {
  const std::string fields =
      fmt::format("{}{:016x}{:08x}{:016x}{:016x}", kPrefix, cluster, owner, incarnation, secret);
  return fmt::format("{}{:016x}", fields, stable_hash(fields));
}

Ticket Ticket::parse(std::string_view text) {
  // These bytes include the byte order mark that some editors put before a file's first line.
  text.remove_prefix(std::min(text.find_first_not_of("\xEF\xBB\xBF \t\r\n"), text.size()));
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  if (!text.starts_with(kPrefix)) {
    throw invalid_argument("this is not a ticket: one comes from share(), and starts with '{}'", kPrefix);
  }
  std::string_view rest = text.substr(kPrefix.size());
  const Ticket ticket{take_hex<std::uint64_t>(rest), take_hex<MemberIndex>(rest), take_hex<Incarnation>(rest),
                      take_hex<std::uint64_t>(rest)};
  if (ticket.to_string() != text) {
    throw invalid_argument("the ticket was altered or cut short on its way here");
  }
  return ticket;
}

void check_ticket_terms(Duration ttl, std::uint32_t uses) {
  if (ttl <= Duration::zero() || ttl > kMaxTicketTtl) {
    throw invalid_argument(
        "a ticket's ttl must be above 0 and at most {}; to keep an object for good, bind() it",
        human_duration(kMaxTicketTtl));
  }
  if (uses == 0) throw invalid_argument("a ticket needs at least one use");
}

}  // namespace tensorhold
