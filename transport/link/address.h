// Addresses of the form host:port, and looking up their hosts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorhold/future.h"

namespace tensorhold {

struct Address {
  std::string host;  // a name, or an IPv4 or IPv6 number without brackets
  std::uint16_t port = 0;

  // Accepts "host:port" and "[::1]:port", with or without "tcp://". Throws kInvalidArgument.
  static Address parse(std::string_view text);

  // For listening: the same address with a number for its host. Of several, it takes the first that this
  // machine has, IPv4 first. Waits for the name server, and can be interrupted. Throws kUnavailable.
  Address resolved() const;

  bool is_number() const;

  // These expect a resolved address.
  bool is_loopback() const;
  bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
  bool is_ipv6() const { return host.find(':') != std::string::npos; }

  std::string to_string() const;
};

// Every number of `host`, IPv4 first. The future fails with kNotFound if the name is known to have none, and
// with kUnavailable if there is no telling.
//
// The C library's look-up cannot be cancelled, and takes many seconds when a name server is silent. So each
// one has a thread of its own, which nobody joins: it holds up no other name, and no close or exit.
Future<std::vector<std::string>> look_up(const std::string& host);

}  // namespace tensorhold
