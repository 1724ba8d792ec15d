// host:port.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

}  // namespace tensorhold
