#include "tensorhold/dtype.h"

#include <array>
#include <string>
#include <vector>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace {

struct Facts {
  std::string_view name;
  std::size_t size;
};

constexpr std::array<Facts, kNumDTypes> kFacts = {{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float8_e4m3fn", 1},
    {"float8_e5m2", 1},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"float8_e8m0fnu", 1},
    {"complex64", 8},
    {"complex128", 16},
}};

const Facts& facts_of(DType dtype) {
  const auto number = static_cast<std::size_t>(dtype);
  if (number >= kFacts.size()) throw invalid_argument("no dtype has the number {}", number);
  return kFacts[number];
}

}  // namespace

std::size_t size_of(DType dtype) { return facts_of(dtype).size; }

std::string_view name_of(DType dtype) { return facts_of(dtype).name; }

DType parse_dtype(std::string_view name) {
  for (std::size_t number = 0; number < kFacts.size(); ++number) {
    if (kFacts[number].name == name) return static_cast<DType>(number);
  }
  std::vector<std::string> names;
  std::string list;
  for (const Facts& facts : kFacts) {
    names.emplace_back(facts.name);
    list += fmt::format("{}{}", list.empty() ? "" : ", ", facts.name);
  }
  throw invalid_argument("unknown dtype '{}' (the dtypes are {}){}", printable(name), list,
                         did_you_mean(name, names));
}

}  // namespace tensorhold
