#include "cli/files/tensor_keys.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {

std::vector<std::string> keys_of(const Tensors& tensors) {
  std::vector<std::string> keys(tensors.size());
  std::ranges::transform(tensors, keys.begin(), &Tensors::value_type::first);
  return keys;
}

std::vector<std::string> keys_of(const std::vector<TensorOutline>& outlines) {
  std::vector<std::string> keys(outlines.size());
  std::ranges::transform(outlines, keys.begin(), &TensorOutline::name);
  return keys;
}

bool are_ids_and_rows(const std::vector<std::string>& keys) {
  return std::ranges::is_permutation(keys, std::vector<std::string>{"ids", "rows"});
}

std::size_t place_of(const std::string& key, const std::vector<std::string>& keys,
                     const std::string& holding) {
  const auto found = std::ranges::find(keys, key);
  if (found != keys.end()) return static_cast<std::size_t>(found - keys.begin());
  throw not_found("'{}' has no key '{}' among {}{}", printable(holding), printable(key), quoted_list(keys),
                  did_you_mean(key, keys));
}

const Tensor& tensor_named(const Tensors& tensors, const std::string& key, const std::string& holding) {
  return tensors[place_of(key, keys_of(tensors), holding)].second;
}

}  // namespace tensorhold::cli
