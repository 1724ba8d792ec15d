// The search for a connection to a host that is known by name.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "tensorhold/future.h"
#include "transport/link/zmq/socket.h"

namespace tensorhold {

// Looks the name up again and again, and dials its numbers until one of them answers. It never waits, and
// gets on only when it is polled. One thread at a time.
class Search {
 public:
  // `known` are the numbers that the name last had. They serve for as long as the name server is silent.
  Search(SocketContext& context, Address address, std::optional<Credentials> keys,
         std::vector<std::string> known, Time now);

  // A socket that is connected, which ends the search.
  std::optional<Socket> poll(Time now);
  Time next_poll() const { return next_poll_; }

  // As Socket::denial().
  std::optional<Error> denial(Time now);

  // Starts the attempts to connect afresh.
  void redial() { attempts_.clear(); }

  const std::vector<std::string>& numbers() const { return numbers_; }

  // Why nothing is being dialled, or "".
  std::string obstacle() const;

 private:
  struct Attempt {
    std::string number;
    Socket socket;
  };

  void follow_name(Time now);
  void dial_numbers(Time now);

  SocketContext& context_;
  Address address_;
  std::optional<Credentials> keys_;
  Time started_;
  Time next_poll_;

  std::optional<Future<std::vector<std::string>>> lookup_;
  Time next_lookup_;
  std::vector<std::string> numbers_;
  Time dial_from_;
  std::list<Attempt> attempts_;
  std::string obstacle_;
};

}  // namespace tensorhold
