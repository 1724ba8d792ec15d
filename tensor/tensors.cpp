#include "tensorhold/tensors.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

const Tensor* Tensors::find(std::string_view key) const {
  const auto found = std::ranges::find(*this, key, &value_type::first);
  return found != end() ? &found->second : nullptr;
}

const Tensor& Tensors::at(std::string_view key) const {
  if (const Tensor* const found = find(key)) return *found;
  std::vector<std::string> keys;
  for (const auto& [name, tensor] : *this) keys.push_back(name);
  throw not_found("there is no key '{}' among {}{}", printable(key), quoted_list(keys),
                  did_you_mean(key, keys));
}

}  // namespace tensorhold
