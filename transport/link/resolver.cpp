// look_up(), from address.h.
#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "core/async/thread_pool.h"
#include "core/fail.h"
#include "transport/link/address.h"

namespace tensorhold {
namespace {

Error unresolved(Code code, const std::string& host, const std::string& why) {
  return {code, fmt::format("cannot resolve the host '{}': {}", host, why)};
}

std::vector<std::string> numbers_of(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), nullptr, &hints, &first); failure != 0) {
    throw unresolved(failure == EAI_NONAME || failure == EAI_NODATA ? Code::kNotFound : Code::kUnavailable,
                     host,
                     failure == EAI_SYSTEM ? std::generic_category().message(errno) : gai_strerror(failure));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(first, freeaddrinfo);
  std::vector<std::string> numbers;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family != family) continue;
      std::array<char, NI_MAXHOST> text{};
      getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
      if (std::ranges::count(numbers, text.data()) == 0) numbers.emplace_back(text.data());
    }
  }
  return numbers;
}

}  // namespace

Future<std::vector<std::string>> look_up(const std::string& host) {
  const Promise<std::vector<std::string>> numbers;
  try {
    start_thread("th-resolve", [host, numbers] {
      numbers.set_from([&] { return numbers_of(host); });
    }).detach();
  } catch (const std::system_error& no_thread) {
    numbers.set_error(unresolved(Code::kUnavailable, host, no_thread.what()));
  }
  return numbers.future();
}

}  // namespace tensorhold
