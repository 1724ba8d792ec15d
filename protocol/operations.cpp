#include "protocol/operations.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {

std::string ObjectId::to_string() const { return fmt::format("{:016x}-{}", origin, request); }

bool has_blobs(const WireValue& value) {
  return std::ranges::any_of(value,
                             [](const Node& item) { return std::holds_alternative<node::Blob>(item); });
}

Traits traits_of(const Operation& operation) {
  return std::visit([](const auto& each) { return each.traits(); }, operation);
}

}  // namespace tensorhold
