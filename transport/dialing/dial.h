// A client's side of the real network: finding a cluster, opening a requester, and closing it by exit().
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/auth/curve_keys.h"
#include "transport/link/address.h"
#include "transport/session/requester.h"

namespace tensorhold {

struct Discovery {
  Address address;  // the one that answered
  Welcome welcome;  // only a refusal, if the owner did not take the key
};

// Says `hello` to all of `addresses` at once, and hands each one's answer to `heard`. Ends when that says
// false, when all have answered, or after `limit`. Waits, and can be interrupted. Gives what kept
// it from dialling an address, such as a name that did not resolve, or "".
std::string greet(const std::vector<Address>& addresses, const Hello& hello,
                  const std::optional<Credentials>& keys, Duration limit,
                  const std::function<bool(const Discovery&)>& heard);

// A requester over ZeroMQ, and over shared memory if `config` shares any. Dropping the last reference
// finishes its writes and shuts it down: on a thread made for that if `in_background`, or if the dropping
// thread may not wait. So does exit().
std::shared_ptr<Requester> dial(Requester::Config config, std::optional<Credentials> keys,
                                bool in_background);

// The two steps that exit() takes for every open requester, for a program that takes them earlier. Only the
// first can be interrupted.
void finish_all_writes();
void shut_down_all();

}  // namespace tensorhold
