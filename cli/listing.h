// What a command shows, and the one place that decides how it looks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "arguments.h"
#include "tensorhold/value.h"

namespace tensorhold::cli {

enum class Unit : std::uint8_t { kText, kCount, kBytes, kSeconds };

struct Column {
  std::string key;      // in each row, and in JSON
  std::string heading;  // empty for a field that only JSON shows
  Unit unit = Unit::kText;
};

struct Listing {
  std::vector<Column> columns;
  List rows;               // dicts of None, bool, int, float, str and lists of str; a missing key is None
  std::string when_empty;  // stands in for a table without rows
  bool sideways = false;   // the table has a line for each column: for few rows with many fields
};

// A table with aligned columns and human units, or one JSON array. Text from users stays text in both.
std::string render(const Listing& listing, Format format);

}  // namespace tensorhold::cli
