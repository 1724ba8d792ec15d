// The search for a connection to a host that is known by name.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorhold/future.h"
#include "transport/link/zmq/dealer.h"

namespace tensorhold {

// Looks the name up again and again, and dials its numbers until one of them answers. It never waits, and
// gets on only when it is polled. One thread at a time.
class AddressSearch {
 public:
  // `known` are the numbers that the name last had. They serve for as long as the name server is silent.
  AddressSearch(IoThread io, Address address, std::optional<Credentials> keys, std::vector<std::string> known,
                Time now);

  // Gives a dealer once one is connected, which ends the search.
  std::unique_ptr<Dealer> poll(Time now);
  Time next_poll() const { return next_poll_; }

  // As DialingLink::denial().
  std::optional<Error> denial(Time now);

  // Starts the attempts to connect afresh.
  void redial() { attempts_.clear(); }

  const std::vector<std::string>& numbers() const { return numbers_; }

  // Why nothing is being dialled, or "".
  std::string obstacle() const;

 private:
  struct Attempt {
    std::string number;
    std::unique_ptr<Dealer> dealer;
    Time connected_since = kNever;
  };

  bool is_confirmed(Attempt& attempt, Time now);
  void follow_name(Time now);
  void dial_numbers(Time now);

  const IoThread io_;
  Address address_;
  std::optional<Credentials> keys_;
  Time started_;
  Time next_poll_;
  bool reconnects_;

  std::optional<Future<std::vector<std::string>>> lookup_;
  Time lookup_started_;
  Time answered_as_of_;  // when the last look-up that has ended was started
  Time next_lookup_;
  std::vector<std::string> numbers_;
  Time dial_from_;
  std::list<Attempt> attempts_;
  std::string obstacle_;
};

}  // namespace tensorhold
