// Making a dict whose kinds of key are not known beforehand.
#pragma once

#include <utility>

#include "tensorhold/value.h"

namespace tensorhold {

// Gives a Dict if all keys are strings, and else a Mapping.
class DictBuilder {
 public:
  void add(Mapping::Key key, Value item) {
    if (auto* text = std::get_if<std::string>(&key); text != nullptr && mapping_.entries.empty()) {
      dict_.emplace_back(std::move(*text), std::move(item));
      return;
    }
    for (auto& [name, earlier] : dict_) mapping_.entries.emplace_back(std::move(name), std::move(earlier));
    dict_.clear();
    mapping_.entries.emplace_back(std::move(key), std::move(item));
  }

  Value finish() && {
    return mapping_.entries.empty() ? Value(std::move(dict_)) : Value(std::move(mapping_));
  }

 private:
  Dict dict_;  // until the first int
  Mapping mapping_;
};

}  // namespace tensorhold
