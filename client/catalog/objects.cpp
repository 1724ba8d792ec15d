// Puts the owners' views of the named objects together.
#include <algorithm>

#include "client/catalog/object_pages.h"
#include "client/state.h"
#include "core/clock.h"
#include "rref/holder/requests.h"

namespace tensorhold {

std::vector<ObjectInfo> merge_objects(const std::map<std::string, Value>& reports) {
  struct Merged {
    ObjectInfo info;
    std::string home;
    std::int64_t parts = 0;
  };
  std::map<std::pair<std::string, std::int64_t>, Merged> by_generation;
  for (const auto& [owner, report] : reports) {
    for (const Value& row : report.as<List>()) {
      const auto text = [&row](const char* key) -> const std::string& {
        return row.at(key).as<std::string>();
      };
      const auto number = [&row](const char* key) { return row.at(key).as<std::int64_t>(); };
      Merged& merged = by_generation[{text("name"), number("generation")}];
      ObjectInfo& info = merged.info;
      info.name = text("name");
      if (info.kind.empty() || row.find("bytes") != nullptr) info.kind = text("kind");
      info.creator = text("creator");
      merged.home = text("home");
      if (row.find("state") != nullptr) info.state = text("state");
      if (row.find("bytes") == nullptr) continue;

      const Duration idle = from_seconds(row.at("idle_seconds").as<double>());
      const bool first = info.owners.empty();
      info.version = first ? number("version") : std::min(info.version, number("version"));
      info.idle = first ? idle : std::min(info.idle, idle);
      info.bytes += number("bytes");
      if (row.find("rows") != nullptr) info.rows += number("rows");
      if (const Value* used = row.find("in_use")) info.used |= used->as<bool>();
      if (const Value* time = row.find("rolled_back"))
        info.rolled_back = std::max(info.rolled_back, time->as<double>());
      info.optimizer = text("optimizer");
      info.owners.push_back(row.find("owner") != nullptr ? text("owner") : owner);
      merged.parts = number("parts");
    }
  }

  std::vector<ObjectInfo> objects;
  for (auto& [key, merged] : by_generation) {
    ObjectInfo& info = objects.emplace_back(std::move(merged.info));
    if (info.state.empty())
      info.state = reports.contains(merged.home) && !info.used ? "uncommitted" : "incomplete";
    if (info.state == "ready" && std::ssize(info.owners) < merged.parts) info.state = "incomplete";
  }
  return objects;
}

std::vector<ObjectInfo> collect_objects(const AskForObjects& ask, const std::string& prefix) {
  std::vector<ObjectInfo> objects;
  for (std::optional<std::string> from = prefix; from;) {
    std::map<std::string, Value> pages = ask({{"from", *from}, {"prefix", prefix}});
    // The round ends with the shortest page. What the others have beyond that comes again in the next.
    from.reset();
    for (auto& [owner, page] : pages) {
      if (const auto* next = page.at("next").get_if<std::string>();
          next != nullptr && (!from || *next < *from)) {
        from = *next;
      }
      page = Value(page.at("rows"));
    }
    for (ObjectInfo& object : merge_objects(pages)) {
      if (!from || object.name < *from) objects.push_back(std::move(object));
    }
  }
  return objects;
}

std::vector<ObjectInfo> Client::objects(Timeout timeout) const {
  Holder& holder = *state_->holder;
  Requester& requester = holder.requester();
  const Time deadline = requester.deadline(timeout);
  return collect_objects([&](const Dict& arguments) {
    std::vector<Future<Value>> asked;
    requester.run([&] {
      for (MemberIndex owner = 0; owner < holder.map().size(); ++owner) {
        asked.push_back(start_inspect(holder, owner, "objects", arguments, until(deadline, requester.now())));
      }
      return when_all(asked);
    });
    std::map<std::string, Value> pages;
    for (MemberIndex owner = 0; owner < asked.size(); ++owner)
      pages.emplace(holder.map().name_of(owner), asked[owner].get());
    return pages;
  });
}

}  // namespace tensorhold
