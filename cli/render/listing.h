// What a command shows, and the one place that decides how it looks.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorhold/value.h"

namespace tensorhold::cli {

enum class Format : std::uint8_t { kTable, kJson };
enum class Unit : std::uint8_t { kText, kCount, kRate, kBytes, kSeconds };

struct Column {
  std::string key;      // in each row, and in JSON
  std::string heading;  // empty for a field that only JSON shows
  Unit unit = Unit::kText;
  bool in_json = true;         // false for another column's value, put into words
  std::vector<Column> inner;   // of a list of dicts, which is shown as a table of its own
  std::size_t most_items = 0;  // of a list, that a table spells out; 0 for all
};

enum class Layout : std::uint8_t {
  kRows,
  kSideways,  // a line for each column: for few rows with many fields
  kCards,     // one row after the other, each with a line for every field that it has
};

// Rows that are made when they are asked for: a million of them, as dicts, would take a gigabyte.
struct RowSource {
  std::size_t size = 0;
  std::function<const Value&(std::size_t)> at;  // the row is good until the next call
};

struct Listing {
  std::vector<Column> columns;
  List rows;               // dicts of None, bool, int, float, str, lists and dicts; a missing key is None
  std::string when_empty;  // stands in for a table without rows
  Layout layout = Layout::kRows;
  std::optional<RowSource> source;  // in place of `rows`
};

// The `row` with one more field.
Value with(Value row, std::string key, Value field);

// The listing's source, or else a source that reads its `rows` and must not outlive them.
RowSource rows_of(const Listing& listing);

// A table with aligned columns and human units, or one JSON array. Text from users stays text in both.
void render(const Listing& listing, Format format, std::ostream& out, bool in_colour = false);

// How many columns of a terminal the text takes.
std::size_t width_of(std::string_view text);

}  // namespace tensorhold::cli
