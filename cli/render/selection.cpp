#include "cli/render/selection.h"

#include <fnmatch.h>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <compare>
#include <memory>
#include <variant>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

const Column& column_named(const Listing& listing, std::string_view flag, const std::string& field) {
  const std::string wanted = lower_case(field);
  std::vector<std::string> names;
  for (const Column& column : listing.columns) {
    if (!column.inner.empty()) continue;
    const std::string heading = lower_case(column.heading);
    if (wanted == column.key || wanted == heading) return column;
    names.push_back(heading.empty() ? column.key : heading);
  }
  throw invalid_argument("{}: there is no field '{}' (there are {}){}", flag, printable(field),
                         fmt::join(names, ", "), did_you_mean(wanted, names));
}

std::optional<double> number_in(const Value& value) {
  if (const auto* count = value.get_if<std::int64_t>()) return static_cast<double>(*count);
  const auto* real = value.get_if<double>();
  return real != nullptr ? std::optional(*real) : std::nullopt;
}

class Test {
 public:
  Test(const Column& column, Selection::Condition condition)
      : key_(column.key), condition_(std::move(condition)) {
    if (column.unit != Unit::kText && condition_.value != kNothing) number();
  }

  bool passes(const Value& row) {
    const Value* const value = row.find(key_);
    const std::string& relation = condition_.relation;
    if (value == nullptr || value->is_none()) return relation == (condition_.value == kNothing ? "=" : "!=");
    return relation == "!=" ? !holds(*value, "=") : holds(*value, relation);
  }

 private:
  static constexpr std::string_view kNothing = "none";

  // Of a list, one item is enough.
  bool holds(const Value& value, std::string_view relation) {
    const std::string& wanted = condition_.value;
    if (const auto* items = value.get_if<List>()) {
      return std::ranges::any_of(*items, [&](const Value& item) { return holds(item, relation); });
    }
    if (const auto* text = value.get_if<std::string>()) {
      return relation == "=" ? matches(*text, wanted) : is(*text <=> wanted, relation);
    }
    if (const auto* truth = value.get_if<bool>()) {
      const bool yes = wanted == "yes" || wanted == "true";
      if (!yes && wanted != "no" && wanted != "false") throw unfit("neither yes nor no");
      return is(*truth <=> yes, relation);
    }
    const std::optional<double> own = number_in(value);
    return own && wanted != kNothing && is(*own <=> number(), relation);
  }

  static bool is(std::partial_ordering order, std::string_view relation) {
    if (order == std::partial_ordering::equivalent) return relation.ends_with('=');
    return relation.starts_with(order == std::partial_ordering::less ? '<' : '>');
  }

  double number() {
    if (number_) return *number_;
    const std::string& text = condition_.value;
    try {
      if (key_.find("bytes") != std::string::npos) return number_.emplace(parse_bytes(text));
      if (key_.ends_with("seconds")) return number_.emplace(to_seconds(parse_duration(text)));
    } catch (const Error& error) {
      throw invalid_argument("--where {}: {}", condition_.field, error.what());
    }
    const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number_.emplace());
    if (failure != std::errc() || end != text.data() + text.size()) throw unfit("not a number");
    return *number_;
  }

  Error unfit(std::string_view what) const {
    return invalid_argument("--where {}: '{}' is {}", condition_.field, printable(condition_.value), what);
  }

  std::string key_;
  Selection::Condition condition_;
  std::optional<double> number_;
};

using SortKey = std::variant<std::monostate, double, std::string>;

SortKey sort_key(const Value* value) {
  if (value == nullptr) return {};
  if (const auto* items = value->get_if<List>()) return sort_key(items->empty() ? nullptr : items->data());
  if (const auto* text = value->get_if<std::string>()) return *text;
  if (const auto* truth = value->get_if<bool>()) return *truth ? 1.0 : 0.0;
  const std::optional<double> number = number_in(*value);
  return number ? SortKey(*number) : SortKey();
}

}  // namespace

bool matches(const std::string& text, const std::string& pattern) {
  return text == pattern || fnmatch(pattern.c_str(), text.c_str(), FNM_NOESCAPE) == 0;
}

Selection::Condition parse_condition(std::string_view text) {
  const auto trimmed = [](std::string_view part) {
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    return std::string(part.substr(0, part.find_last_not_of(' ') + 1));
  };
  const std::size_t sign = std::min(text.find_first_of("=!<>"), text.size());
  const std::string_view rest = text.substr(sign);
  for (const std::string_view relation : {"!=", "<=", ">=", "==", "=", "<", ">"}) {
    if (sign == 0 || !rest.starts_with(relation)) continue;
    return {trimmed(text.substr(0, sign)), std::string(relation == "==" ? "=" : relation),
            trimmed(rest.substr(relation.size()))};
  }
  throw invalid_argument("'{}' is not like kind=table or 'size>1GiB'; in a shell, < and > need quotes",
                         printable(text));
}

Listing select(Listing listing, const Selection& selection) {
  if (selection.conditions.empty() && selection.sort.empty() && !selection.limit) return listing;
  std::vector<Test> tests;
  tests.reserve(selection.conditions.size());
  for (const Selection::Condition& condition : selection.conditions) {
    tests.emplace_back(column_named(listing, "--where", condition.field), condition);
  }
  const std::string order = selection.sort.empty() ? "" : column_named(listing, "--sort", selection.sort).key;

  Listing chosen{.columns = listing.columns, .when_empty = listing.when_empty, .layout = listing.layout};
  const auto all = std::make_shared<const Listing>(std::move(listing));
  const RowSource rows = rows_of(*all);
  const std::size_t limit = selection.limit.value_or(rows.size);
  const auto kept = std::make_shared<std::vector<std::pair<SortKey, std::size_t>>>();
  for (std::size_t i = 0; i < rows.size && (!order.empty() || kept->size() < limit); ++i) {
    const Value& row = rows.at(i);
    if (std::ranges::all_of(tests, [&row](Test& test) { return test.passes(row); })) {
      kept->emplace_back(sort_key(row.find(order)), i);
    }
  }
  // Rows without a value come last, either way.
  std::ranges::stable_sort(*kept, [&selection](const auto& a, const auto& b) {
    if (a.first.index() != b.first.index()) return a.first.index() > b.first.index();
    return selection.descending ? b.first < a.first : a.first < b.first;
  });

  if (rows.size > 0) chosen.when_empty = fmt::format("None of {} matches.", rows.size);
  chosen.source = {std::min(kept->size(), limit),
                   [all, rows, kept](std::size_t i) -> const Value& { return rows.at((*kept)[i].second); }};
  return chosen;
}

}  // namespace tensorhold::cli
