#include "protocol/specs/set_keys.h"

#include <algorithm>
#include <set>

#include "core/text.h"

namespace tensorhold {

void check_keys(std::string_view what, const std::vector<SetSpec::Key>& keys) {
  if (keys.empty()) throw invalid_argument("{} has 1 to {} keys, not 0", what, kMaxKeys);
  if (keys.size() > kMaxKeys) throw past_limit("{} has 1 to {} keys, not {}", what, kMaxKeys, keys.size());
  std::set<std::string_view> seen;
  for (const SetSpec::Key& key : keys) {
    if (keys.size() > 1 || !key.name.empty()) check_name("a key", key.name);
    if (!seen.insert(key.name).second)
      throw invalid_argument("the key '{}' is given twice", printable(key.name));
  }
}

std::vector<std::string> names_of(const std::vector<SetSpec::Key>& keys) {
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const SetSpec::Key& key : keys) names.push_back(key.name);
  return names;
}

std::string describe_key(const std::string& key) {
  return key.empty() ? "the tensor" : fmt::format("key '{}'", printable(key));
}

KeyIndex::KeyIndex(const std::vector<SetSpec::Key>& of, const char* what) : keys(of), noun(what) {
  for (std::uint32_t index = 0; index < keys.size(); ++index) by_name.emplace(keys[index].name, index);
}

std::uint32_t KeyIndex::index_of(const std::string& key, const char* verb, const std::string& name) const {
  if (const auto found = by_name.find(key); found != by_name.end()) return found->second;
  const std::vector<std::string> names = names_of(keys);
  const std::string reason =
      names.empty() ? fmt::format("the {} has no tensor, so none with the key '{}'", noun, printable(key))
      : names.front().empty()
          ? fmt::format("the {} is one bare tensor, and has no key '{}'", noun, printable(key))
      : key.empty()
          ? fmt::format("the {} is a dict with the keys {}, not one bare tensor", noun, quoted_list(names))
          : fmt::format("there is no key '{}' among {}{}", printable(key), quoted_list(names),
                        did_you_mean(key, names));
  throw invalid_argument("{} '{}': {}", verb, printable(name), reason);
}

Matching::Match& Matching::add(const std::string& key, const Tensor& tensor, const char* role) {
  const std::uint32_t index = index_of(key);
  const SetSpec::Key& stored = index_.keys[index];
  if (matches_[index].tensor != nullptr) throw refusal("{} is given twice", describe_key(key));
  if (tensor.shape() != stored.shape) {
    throw refusal("{} has shape {}, but its {} has shape {}", describe_key(key), to_string(stored.shape),
                  role, to_string(tensor.shape()));
  }
  if (!interchangeable(tensor.dtype(), stored.stored())) {
    throw refusal("{} has dtype {}, but its {} has dtype {}", describe_key(key), name_of(stored.stored()),
                  role, name_of(tensor.dtype()));
  }
  return matches_[index] = {&tensor, stored.stored()};
}

Tensors Matching::add_outputs(const PullOptions& options, BufferPool& pool) {
  if (options.dtype && !is_floating(*options.dtype))
    throw refusal("dtype must be a float, not {}", name_of(*options.dtype));
  Tensors outputs = outputs_for(options, pool);
  for (const auto& [key, tensor] : outputs) {
    Match& match = add(key, tensor, "out=");
    if (!tensor.writable()) throw refusal("out= is read-only for {}", describe_key(key));
    if (!is_floating(match.dtype)) continue;
    const DType narrower = size_of(tensor.dtype()) < size_of(match.dtype) ? tensor.dtype() : match.dtype;
    match.dtype = options.dtype.value_or(narrower);
  }
  return outputs;
}

Tensors Matching::outputs_for(const PullOptions& options, BufferPool& pool) const {
  if (options.out && !options.keys) return *options.out;
  std::unordered_map<std::string_view, const Tensor*> given;
  if (options.out) {
    for (const auto& [key, tensor] : *options.out) given.emplace(key, &tensor);
  }
  Tensors outputs;
  const auto add_output = [&](const std::string& key) {
    const SetSpec::Key& stored = index_.keys[index_of(key)];
    if (options.out) {
      if (!given.contains(key)) throw refusal("out= lacks {}", describe_key(key));
      outputs.emplace_back(key, *given.at(key));
    } else {
      const DType dtype =
          is_floating(stored.stored()) ? options.dtype.value_or(stored.stored()) : stored.stored();
      outputs.emplace_back(key, pool.empty(stored.shape, dtype));
    }
  };
  if (options.keys) {
    std::ranges::for_each(*options.keys, add_output);
  } else {
    std::ranges::for_each(index_.keys, add_output, &SetSpec::Key::name);
  }
  return outputs;
}

Error Matching::refusal_for(const std::string& reason) const {
  return invalid_argument("{} '{}': {}", verb, printable(name_), reason);
}

}  // namespace tensorhold
