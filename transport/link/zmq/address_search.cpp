#include "transport/link/zmq/address_search.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {
namespace {

// By now the old numbers may lead to another owner, so the name server is heard first, if it is prompt.
constexpr Duration kNameServersTime = std::chrono::milliseconds(250);

// The first number is preferred, so that a name leads to the same place each time.
constexpr Duration kHeadStart = std::chrono::milliseconds(100);

constexpr Duration kConfirmationPoll = std::chrono::milliseconds(2);

// A quarter of the time that the search has taken, within bounds: a short outage is soon over, and a long one
// costs little.
Duration pause_after(Duration taken, Duration longest) {
  return std::clamp<Duration>(taken / 4, longest / 100, longest);
}

}  // namespace

AddressSearch::AddressSearch(IoThread io, Address address, std::optional<Credentials> keys,
                             std::vector<std::string> known, Time now)
    : io_(io),
      address_(std::move(address)),
      keys_(std::move(keys)),
      started_(now),
      next_poll_(now),
      reconnects_(!known.empty()),
      next_lookup_(now),
      numbers_(std::move(known)),
      dial_from_(numbers_.empty() ? kNever : now + kNameServersTime) {}

std::unique_ptr<Dealer> AddressSearch::poll(Time now) {
  next_poll_ = now + pause_after(now - started_, std::chrono::milliseconds(100));
  follow_name(now);
  if (now >= dial_from_) dial_numbers(now);
  for (Attempt& attempt : attempts_) {
    if (is_confirmed(attempt, now)) return std::move(attempt.dealer);
  }
  return nullptr;
}

// Whether the attempt is connected, and its number is still the name's. Owners that come back may have
// swapped their numbers since the last look-up, so a reconnection waits for a look-up that starts after it.
bool AddressSearch::is_confirmed(Attempt& attempt, Time now) {
  const bool connected = attempt.dealer->socket().status().connected;
  attempt.connected_since = connected ? std::min(attempt.connected_since, now) : kNever;
  if (!connected) return false;
  if (!reconnects_ || answered_as_of_ >= attempt.connected_since) return true;
  next_lookup_ = now;
  next_poll_ = std::min(next_poll_, now + kConfirmationPoll);
  return now >= attempt.connected_since + kNameServersTime;
}

void AddressSearch::follow_name(Time now) {
  if (!lookup_) {
    if (now < next_lookup_) return;
    lookup_ = look_up(address_.host);
    lookup_started_ = now;
    return;
  }
  if (!lookup_->done()) return;
  if (const Error* failure = lookup_->error()) {
    obstacle_ = failure->what();
    if (failure->code() == Code::kNotFound) numbers_.clear();
  } else {
    numbers_ = lookup_->get();
  }
  lookup_.reset();
  answered_as_of_ = lookup_started_;
  next_lookup_ = now + std::max(kHeadStart, pause_after(now - started_, std::chrono::seconds(1)));
  dial_from_ = std::min(dial_from_, now);
  attempts_.remove_if([this](const Attempt& old) { return std::ranges::count(numbers_, old.number) == 0; });
}

void AddressSearch::dial_numbers(Time now) {
  for (const std::string& number : numbers_) {
    try {
      if (std::ranges::count(attempts_, number, &Attempt::number) == 0) {
        attempts_.push_back({number, Dealer::dial(io_, {number, address_.port}, keys_)});
      }
    } catch (const Error& failure) {
      obstacle_ = failure.what();  // out of descriptors; the next poll tries again
    }
    if (now < dial_from_ + kHeadStart) return;
  }
}

std::optional<Error> AddressSearch::denial(Time now) {
  // Another number may yet lead to an owner that takes the key.
  if (numbers_.size() > 1 && now < after(dial_from_, 3 * kHeadStart)) return std::nullopt;
  for (Attempt& attempt : attempts_) {
    if (std::optional<Error> denied = attempt.dealer->denial()) return denied;
  }
  return std::nullopt;
}

std::string AddressSearch::obstacle() const {
  if (!attempts_.empty()) return "";
  if (!obstacle_.empty()) return obstacle_;
  return fmt::format("cannot resolve the host '{}': the name server has not answered", address_.host);
}

}  // namespace tensorhold
