#include "cli/render/listing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ostream>

#include "core/text.h"

namespace tensorhold::cli {
namespace {

std::string json_of(const Value* value) {
  if (value == nullptr || value->is_none()) return "null";
  if (const auto* truth = value->get_if<bool>()) return *truth ? "true" : "false";
  if (const auto* count = value->get_if<std::int64_t>()) return std::to_string(*count);
  if (const auto* real = value->get_if<double>()) {
    return std::isfinite(*real) ? fmt::to_string(*real) : "null";
  }
  if (const auto* list = value->get_if<List>()) {
    std::string items;
    for (const Value& item : *list) items += (items.empty() ? "" : ", ") + json_of(&item);
    return "[" + items + "]";
  }
  if (const auto* dict = value->get_if<Dict>()) {
    std::string fields;
    for (const auto& [key, item] : *dict) {
      fields += fmt::format("{}{}: {}", fields.empty() ? "" : ", ", json_quoted(key), json_of(&item));
    }
    return "{" + fields + "}";
  }
  return json_quoted(value->as<std::string>());
}

// False also for kinds of value that a long listing does not have.
bool is_same(const Value& a, const Value& b) {
  if (a.variant().index() != b.variant().index()) return false;
  if (const auto* text = a.get_if<std::string>()) return *text == b.as<std::string>();
  if (const auto* count = a.get_if<std::int64_t>()) return *count == b.as<std::int64_t>();
  if (const auto* real = a.get_if<double>()) return *real == b.as<double>();
  if (const auto* truth = a.get_if<bool>()) return *truth == b.as<bool>();
  if (const auto* items = a.get_if<List>()) return std::ranges::equal(*items, b.as<List>(), is_same);
  return false;
}

// A column's field in the previous row. In a long listing most fields repeat from row to row, and are put
// into words only when they change.
class PreviousField {
 public:
  bool is_changed_in(const Value& row, const std::string& key) {
    const Dict& fields = row.as<Dict>();
    if (position_ >= fields.size() || fields[position_].first != key)
      position_ =
          static_cast<std::size_t>(std::ranges::find(fields, key, &Dict::value_type::first) - fields.begin());
    if (position_ == fields.size()) {
      value_ = Value();
      return true;
    }
    if (is_same(value_, fields[position_].second)) return false;
    value_ = fields[position_].second;
    return true;
  }

 private:
  std::size_t position_ = 0;
  Value value_;
};

void write_json(const Listing& listing, std::ostream& out) {
  const RowSource rows = rows_of(listing);
  std::vector<Column> columns = listing.columns;
  std::erase_if(columns, [](const Column& column) { return !column.in_json; });
  std::vector<PreviousField> previous(columns.size());
  std::vector<std::string> fields(columns.size());
  std::string text;
  for (std::size_t number = 0; number < rows.size && out; ++number) {
    const Value& row = rows.at(number);
    text = number == 0 ? "[\n  {" : ",\n  {";
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::string& key = columns[i].key;
      if (previous[i].is_changed_in(row, key))
        fields[i].assign(i == 0 ? "\"" : ", \"").append(key).append("\": ").append(json_of(row.find(key)));
      text += fields[i];
    }
    out << (text += '}');
  }
  out << (rows.size == 0 ? "[]\n" : "\n]\n");
}

constexpr std::string_view kBold = "\x1b[1m";
constexpr std::string_view kPlain = "\x1b[m";

struct Cell {
  Cell() = default;
  explicit Cell(std::string content, bool at_right = false, std::string_view look = {})
      : text(std::move(content)), width(width_of(text)), right(at_right), style(look) {}

  std::string text;
  std::size_t width = 0;
  bool right = false;
  std::string_view style;
};

// Only our own verdicts get a colour, never a name that happens to read like one.
std::string_view style_of(const Column& column, std::string_view word) {
  constexpr std::string_view kGood = "\x1b[32m";
  constexpr std::string_view kDoubtful = "\x1b[33m";
  constexpr std::string_view kBad = "\x1b[31m";
  static const std::map<std::string_view, std::string_view> kStyles = {
      {"up", kGood},           {"ready", kGood},           {"ok", kGood},          {"degraded", kDoubtful},
      {"creating", kDoubtful}, {"uncommitted", kDoubtful}, {"suspect", kDoubtful}, {"unreachable", kDoubtful},
      {"moving", kDoubtful},   {"draining", kDoubtful},    {"down", kBad},         {"disagrees", kBad},
      {"failing", kBad},       {"failed", kBad},           {"incomplete", kBad},   {"damaged", kBad}};
  if (column.key != "state" && column.key != "result") return {};
  const auto found = kStyles.find(word);
  return found != kStyles.end() ? found->second : std::string_view();
}

std::string words_for(const Value* value, const Column& column) {
  if (value == nullptr || value->is_none()) return "";
  if (column.unit == Unit::kBytes) return human_bytes(static_cast<std::uint64_t>(value->as<std::int64_t>()));
  if (column.unit == Unit::kSeconds) return human_duration(from_seconds(std::max(value->as<double>(), 0.0)));
  if (column.unit == Unit::kRate) {
    const double rate = value->as<double>();
    return fmt::format("{:.{}f}", rate, rate > 0 && rate < 10 ? 1 : 0);
  }
  if (const auto* truth = value->get_if<bool>()) return *truth ? "yes" : "no";
  if (const auto* text = value->get_if<std::string>()) return printable(*text);
  const auto* list = value->get_if<List>();
  if (list == nullptr) return json_of(value);
  const std::size_t shown = column.most_items > 0 ? std::min(column.most_items, list->size()) : list->size();
  std::string items;
  for (std::size_t i = 0; i < shown; ++i) items += (i == 0 ? "" : ",") + words_for(&(*list)[i], column);
  return shown < list->size() ? fmt::format("{},+{}", items, list->size() - shown) : items;
}

Cell cell_of(const Value& row, const Column& column, bool at_right) {
  std::string words = words_for(row.find(column.key), column);
  const std::string_view style = style_of(column, words);
  return Cell(words.empty() ? "-" : std::move(words), at_right, style);
}

using Line = std::vector<Cell>;

class TableWriter {
 public:
  TableWriter(std::ostream& out, bool in_colour) : out_(out), in_colour_(in_colour) {}

  void write(const Listing& listing) {
    const RowSource rows = rows_of(listing);
    if (rows.size == 0) {
      if (!listing.when_empty.empty()) out_ << listing.when_empty << "\n";
      return;
    }
    std::vector<Column> shown = listing.columns;
    std::erase_if(shown, [](const Column& column) { return column.heading.empty(); });
    switch (listing.layout) {
      case Layout::kSideways:
        return write_sideways(shown, rows);
      case Layout::kCards:
        for (std::size_t i = 0; i < rows.size; ++i) write_card(listing.columns, rows.at(i));
        return;
      case Layout::kRows:
        write_rows(shown, rows);
        for (const Column& column : listing.columns) {
          if (!column.inner.empty()) write_joined(shown.front(), column, rows);
        }
    }
  }

 private:
  void write_rows(const std::vector<Column>& columns, const RowSource& rows) {
    Line headings;
    for (const Column& column : columns)
      headings.emplace_back(column.heading, column.unit != Unit::kText, kBold);
    Line line(columns.size());
    std::vector<PreviousField> previous(columns.size());
    write_aligned(rows.size + 1, [&](std::size_t number) -> const Line& {
      if (number == 0) return headings;
      const Value& row = rows.at(number - 1);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        if (previous[i].is_changed_in(row, columns[i].key))
          line[i] = cell_of(row, columns[i], headings[i].right);
      }
      return line;
    });
  }

  void write_sideways(const std::vector<Column>& columns, const RowSource& rows) {
    Line line;
    write_aligned(columns.size(), [&](std::size_t number) -> const Line& {
      line = {Cell(columns[number].heading, false, kBold)};
      for (std::size_t i = 0; i < rows.size; ++i) line.push_back(cell_of(rows.at(i), columns[number], true));
      return line;
    });
  }

  void write_card(const std::vector<Column>& columns, const Value& row) {
    std::vector<Line> fields;
    for (const Column& column : columns) {
      if (column.heading.empty() || words_for(row.find(column.key), column).empty()) continue;
      fields.push_back({Cell(column.heading, false, kBold), cell_of(row, column, false)});
    }
    write_aligned(fields.size(), [&](std::size_t number) -> const Line& { return fields[number]; });
    for (const Column& column : columns) {
      const Value* inner = column.inner.empty() ? nullptr : row.find(column.key);
      if (inner != nullptr) write({.columns = column.inner, .rows = inner->as<List>()});
    }
  }

  // The inner rows of all rows in one table, each after the `label` of the row that it belongs to.
  void write_joined(const Column& label, const Column& column, const RowSource& rows) {
    Listing joined{.columns = column.inner};
    joined.columns.insert(joined.columns.begin(), {"outer", label.heading, label.unit});
    for (std::size_t i = 0; i < rows.size; ++i) {
      const Value& row = rows.at(i);
      const Value* inner_rows = row.find(column.key);
      if (inner_rows == nullptr) continue;
      for (const Value& inner : inner_rows->as<List>()) {
        Dict fields = inner.as<Dict>();
        fields.emplace_back("outer", row.at(label.key));
        joined.rows.emplace_back(std::move(fields));
      }
    }
    write(joined);
  }

  // Makes each line twice, to measure and to write, so that no more than one is ever held.
  void write_aligned(std::size_t count, const std::function<const Line&(std::size_t)>& line_at) {
    std::vector<std::size_t> widths;
    for (std::size_t number = 0; number < count; ++number) {
      const Line& line = line_at(number);
      widths.resize(line.size());
      for (std::size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].width);
    }
    if (std::exchange(has_written_, true)) out_ << "\n";
    std::string text;
    for (std::size_t number = 0; number < count && out_; ++number) {
      const Line& line = line_at(number);
      text.clear();
      for (std::size_t i = 0; i < line.size(); ++i) {
        const Cell& cell = line[i];
        const std::size_t padding = widths[i] - cell.width;
        const bool last = i + 1 == line.size();
        const bool styled = in_colour_ && !cell.style.empty();
        if (cell.right) text.append(padding, ' ');
        styled ? text.append(cell.style).append(cell.text).append(kPlain) : text.append(cell.text);
        if (!last) text.append(cell.right ? 2 : padding + 2, ' ');
      }
      out_ << (text += '\n');
    }
  }

  std::ostream& out_;
  bool in_colour_;
  bool has_written_ = false;
};

}  // namespace

Value with(Value row, std::string key, Value field) {
  std::get<Dict>(row.variant()).emplace_back(std::move(key), std::move(field));
  return row;
}

RowSource rows_of(const Listing& listing) {
  if (listing.source) return *listing.source;
  return {listing.rows.size(), [&rows = listing.rows](std::size_t i) -> const Value& { return rows[i]; }};
}

void render(const Listing& listing, Format format, std::ostream& out, bool in_colour) {
  format == Format::kJson ? write_json(listing, out) : TableWriter(out, in_colour).write(listing);
}

std::size_t width_of(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return text.size();
  // fmt knows which characters take two places, but tells only by how it pads.
  const std::size_t padding = fmt::formatted_size("{:<{}}", text, text.size()) - text.size();
  return text.size() - padding;
}

}  // namespace tensorhold::cli
