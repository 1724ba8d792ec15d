#include "cli/survey.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

Client connect_to_any(const Arguments& arguments) {
  try {
    return connect(arguments.address, {.name = "psctl",
                                       .timeout = arguments.timeout,
                                       .key_file = arguments.key_file,
                                       .on_unseen_failures = [](const std::string&) {}});
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    throw unavailable(
        "{}\n  --addr or $TENSORHOLD_ADDR takes an owner's --listen address, not its metrics port. With a "
        "comma "
        "list of them, one that is up is enough.",
        error.what());
  }
}

}  // namespace

Survey::Survey(const Arguments& arguments) : client_(connect_to_any(arguments)) {}

Survey::~Survey() { client_.close(Duration::zero()); }

std::vector<std::string> Survey::healthy() const {
  std::vector<std::string> names;
  for (const Member& member : client_.members()) {
    if (!failures_.contains(member.name) && (only_.empty() || only_ == member.name))
      names.push_back(member.name);
  }
  return names;
}

void Survey::narrow_to(const std::string& owner) {
  const std::vector<std::string> names = healthy();
  if (std::ranges::count(names, owner) == 0) {
    throw not_found("no member is named '{}' (there are {}){}", printable(owner), quoted_list(names),
                    did_you_mean(owner, names));
  }
  only_ = owner;
}

void Survey::start_over(Duration timeout) {
  failures_.clear();
  timeout_ = timeout;
}

void Survey::require_all(std::string_view consequence) {
  reports("status");
  if (!failures_.empty()) throw unavailable("every owner is needed for this; {}", consequence);
}

std::map<std::string, Future<Value>> Survey::ask_all(const std::string& topic, const Dict& arguments) const {
  std::map<std::string, Future<Value>> requests;
  for (const std::string& owner : healthy()) {
    requests.emplace(owner, client_.inspect(owner, topic, arguments, timeout_));
  }
  return requests;
}

std::map<std::string, Value> Survey::reports(const std::string& topic, const Dict& arguments) {
  std::map<std::string, Value> found;
  for (const auto& [owner, request] : ask_all(topic, arguments)) {
    if (answered(owner, request)) found.emplace(owner, request.get());
  }
  return found;
}

List Survey::rows(const std::string& topic, const Dict& arguments) {
  List found;
  visit_rows(topic, arguments, [&found](const std::string& owner, const Value& row) {
    found.push_back(with(row, "owner", owner));
  });
  return found;
}

// A long report comes in pages {rows, next}; a short one is just its rows.
void Survey::visit_rows(const std::string& topic, const Dict& arguments, const Visitor& visit) {
  std::map<std::string, Future<Value>> requests = ask_all(topic, arguments);
  for (const std::string& owner : healthy()) {
    for (bool more = true; more && answered(owner, requests.at(owner));) {
      const Future<Value> page = requests.at(owner);
      const Value& report = page.get();
      const bool paged = report.get_if<Dict>() != nullptr;
      more = paged && !report.at("next").is_none();
      if (more) {  // the owner makes the next page while this one is read
        Dict next_page = arguments;
        next_page.emplace_back("after", report.at("next"));
        requests.at(owner) = client_.inspect(owner, topic, std::move(next_page), timeout_);
      }
      for (const Value& row : (paged ? report.at("rows") : report).as<List>()) visit(owner, row);
    }
  }
}

Value with(Value row, std::string key, Value field) {
  row.as<Dict>();  // throws a proper error for anything else
  std::get<Dict>(row.variant()).emplace_back(std::move(key), std::move(field));
  return row;
}

}  // namespace tensorhold::cli
