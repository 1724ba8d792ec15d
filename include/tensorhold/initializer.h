// What a table's row is before anything has written to it. That depends only on the initializer, the
// table's salt and the id: not on the owner, the CPU, or the order of requests.
#pragma once

#include <cstdint>
#include <variant>

namespace tensorhold {

struct Zeros {};

struct Constant {
  double value = 0;
};

// With a mean of 0.
struct Normal {
  double std = 1;
  std::uint64_t seed = 0;
};

// From `low` up to, but without, `high`.
struct Uniform {
  double low = 0;
  double high = 1;
  std::uint64_t seed = 0;
};

using Initializer = std::variant<Zeros, Constant, Normal, Uniform>;

}  // namespace tensorhold
