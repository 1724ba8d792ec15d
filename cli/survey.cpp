#include "survey.h"

#include "core/fail.h"

namespace tensorhold::cli {

Survey::Survey(const Arguments& arguments)
    : client_(connect(arguments.address,
                      {.name = "psctl", .timeout = arguments.timeout, .key_file = arguments.key_file})) {}

Survey::~Survey() { client_.close(Duration::zero()); }

std::vector<std::string> Survey::healthy() const {
  std::vector<std::string> names;
  for (const Member& member : client_.members()) {
    if (!failures_.contains(member.name)) names.push_back(member.name);
  }
  return names;
}

void Survey::require_all(std::string_view consequence) {
  reports("status");
  if (!failures_.empty()) throw unavailable("every owner is needed for this; {}", consequence);
}

std::map<std::string, Future<Value>> Survey::ask_all(const std::string& topic, const Dict& arguments) const {
  std::map<std::string, Future<Value>> requests;
  for (const std::string& owner : healthy()) {
    requests.emplace(owner, client_.inspect(owner, topic, arguments));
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
  const std::map<std::string, Future<Value>> requests = ask_all(topic, arguments);

  // A long report comes in pages {rows, next}; a short one is just its rows.
  List found;
  for (const std::string& owner : healthy()) {
    for (Future<Value> request = requests.at(owner); answered(owner, request);) {
      const Value& report = request.get();
      const bool paged = report.get_if<Dict>() != nullptr;
      for (const Value& row : (paged ? report.at("rows") : report).as<List>()) {
        found.push_back(with(row, "owner", owner));
      }
      if (!paged || report.at("next").is_none()) break;
      Dict next_page = arguments;
      next_page.emplace_back("after", report.at("next"));
      request = client_.inspect(owner, topic, std::move(next_page));
    }
  }
  return found;
}

Value with(Value row, std::string key, Value field) {
  row.as<Dict>();  // throws a proper error for anything else
  std::get<Dict>(row.variant()).emplace_back(std::move(key), std::move(field));
  return row;
}

}  // namespace tensorhold::cli
