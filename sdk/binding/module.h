// The parts of tensorhold._core that mirror the public C++ API. The package is their only caller, and
// _core.pyi describes them. Arguments that come from users arrive as handles, so that a wrong type gets
// an error in the user's terms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "binding/runtime/interpreter.h"
#include "tensorhold/device.h"
#include "tensorhold/dtype.h"

namespace tensorhold::python {

void bind_client(nb::module_& module);
void bind_parameters(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_bulk_reads(nb::module_& module);
void bind_publications(nb::module_& module);
void bind_owner(nb::module_& module);
void bind_flat(nb::module_& module);

// None is the CPU. Anything else is read as its str(), which suits torch.device too.
inline Device to_device(nb::handle device) {
  return device.is_none() ? Device{} : Device::parse(to_text(nb::str(device), "device"));
}

inline std::optional<DType> to_dtype(nb::handle name) {
  if (name.is_none()) return std::nullopt;
  return parse_dtype(to_text(name, "dtype"));
}

inline std::int64_t to_integer(nb::handle object, std::string_view what) {
  std::int64_t number = 0;
  if (PyIndex_Check(object.ptr()) == 0 || !nb::try_cast(object, number)) {
    throw invalid_argument("{} must be an int that fits 64 signed bits, not this {}", what, class_of(object));
  }
  return number;
}

inline int to_count(nb::handle object, std::string_view what) {
  int count = 0;
  if (!nb::try_cast(object, count)) {
    throw invalid_argument("{} must be a small int, not this {}", what, class_of(object));
  }
  return count;
}

inline std::optional<std::int64_t> to_optional_integer(nb::handle object, std::string_view what) {
  if (object.is_none()) return std::nullopt;
  return to_integer(object, what);
}

// None and infinity both mean that there is none.
inline std::optional<Duration> to_optional_duration(nb::handle object, std::string_view what) {
  if (object.is_none()) return std::nullopt;
  const double seconds = to_number(object, what);
  if (!(seconds >= 0)) throw invalid_argument("{} must be a number of seconds, not {}", what, seconds);
  const Duration duration = from_seconds(seconds);
  return duration == kForever ? std::nullopt : std::optional(duration);
}

inline std::vector<std::string> to_texts(nb::handle items, std::string_view what) {
  if (PyUnicode_Check(items.ptr()) || !nb::isinstance<nb::iterable>(items)) {
    throw invalid_argument("{} must be a list of str, not {}", what, class_of(items));
  }
  std::vector<std::string> texts;
  for (const nb::handle item : items) texts.push_back(to_text(item, fmt::format("each of {}", what)));
  return texts;
}

inline nb::list from_texts(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(from_text(text));
  return list;
}

}  // namespace tensorhold::python
