#include "transport/link/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "core/fail.h"
#include "core/io/descriptor.h"
#include "core/text.h"
#include "transport/message.h"

namespace tensorhold {
namespace {

bool is_own_number(const std::string& number) {
  const addrinfo numeric{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(number.c_str(), nullptr, &numeric, &found) != 0) return false;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, freeaddrinfo);
  const Descriptor trial(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return trial && bind(trial.get(), found->ai_addr, found->ai_addrlen) == 0;
}

}  // namespace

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
  constexpr Duration kLongestLookup = std::chrono::seconds(60);
  if (is_number() && !is_ipv6()) return *this;  // an IPv6 number has several spellings
  const Future<std::vector<std::string>> lookup = look_up(host);
  if (!lookup.wait_for(kLongestLookup)) {
    throw unavailable("cannot resolve the host '{}': the name server has not answered", host);
  }
  if (const Error* failure = lookup.error()) throw unavailable("{}", failure->what());
  const std::vector<std::string>& numbers = lookup.get();
  const auto own = std::ranges::find_if(numbers, is_own_number);
  return {own != numbers.end() ? *own : numbers.at(0), port};
}

bool Address::is_number() const {
  in6_addr ignored{};
  return inet_pton(is_ipv6() ? AF_INET6 : AF_INET, host.substr(0, host.find('%')).c_str(), &ignored) == 1;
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
