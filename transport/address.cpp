#include "transport/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

#include "core/fail.h"
#include "core/text.h"
#include "transport/message.h"

namespace tensorhold {

Address Address::parse(std::string_view text) {
  const auto malformed = [text](std::string_view why) {
    return invalid_argument("'{}' is not an address: {}; write it like 127.0.0.1:7420 or [::1]:7420",
                            printable(text), why);
  };
  constexpr std::string_view kScheme = "tcp://";
  const std::string_view rest = text.starts_with(kScheme) ? text.substr(kScheme.size()) : text;
  if (rest.find("://") != std::string_view::npos) throw malformed("it is a URL");
  const std::size_t colon = rest.rfind(':');
  if (colon == std::string_view::npos) throw malformed("it has no port");

  Address address;
  const auto [end, failure] =
      std::from_chars(rest.data() + colon + 1, rest.data() + rest.size(), address.port);
  if (failure != std::errc() || end != rest.data() + rest.size()) {
    throw malformed("the port must be a number up to 65535");
  }
  std::string_view host = rest.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto legal = [bracketed](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '.' || c == '-' || c == '_' ||
           (bracketed && (c == ':' || c == '%'));
  };
  constexpr std::size_t kLongestHost = 253;
  if (host.empty() || host.size() > kLongestHost || !std::ranges::all_of(host, legal)) {
    throw malformed("the host must be a name or an IP number");
  }
  address.host = host;
  return address;
}

Address Address::resolved() const {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), nullptr, &hints, &first); failure != 0) {
    throw unavailable("cannot resolve the host '{}': {}", host, gai_strerror(failure));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);
  const addrinfo* chosen = first;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = first;
  std::array<char, NI_MAXHOST> number{};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, number.data(), number.size(), nullptr, 0, NI_NUMERICHOST);
  return {number.data(), port};
}

bool Address::is_number() const {
  in_addr ignored{};
  return is_ipv6() || inet_pton(AF_INET, host.c_str(), &ignored) == 1;
}

bool Address::is_loopback() const { return host.starts_with("127.") || host == "::1"; }

std::string Address::to_string() const {
  return is_ipv6() ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::string to_string(const std::vector<Member>& members) {
  std::string list;
  for (const Member& member : members) list += (list.empty() ? "" : ",") + member.name + "=" + member.address;
  return list;
}

}  // namespace tensorhold
