// An owner in the test's own process, with its real threads and sockets, and a client of it.
#pragma once

#include <gtest/gtest.h>

#include <thread>

#include "support/errors.h"
#include "tensorhold/owner.h"

namespace tensorhold {

using namespace std::chrono_literals;

template <class F>
bool eventually(F condition) {
  for (const Time deadline = Time::clock::now() + 120s; Time::clock::now() < deadline;) {
    if (condition()) return true;
    std::this_thread::sleep_for(2ms);
  }
  return false;
}

inline Tensor filled(std::int64_t size, float value) { return Tensor::of(std::vector<float>(size, value)); }

inline std::vector<float> floats(const Value& value) {
  const auto elements = value.as<Tensor>().values<float>();
  return {elements.begin(), elements.end()};
}

struct Served {
  explicit Served(Registry functions = {}, int threads = 1, const ClientOptions& options = {})
      : owner({.threads = threads, .functions = std::move(functions)}),
        client(connect(owner.address(), options)) {}

  std::int64_t count(const char* key) const { return client.debug_info("ps-0").at(key); }

  Owner owner;
  Client client;
};

}  // namespace tensorhold
