// The map as text.
#include <array>
#include <set>

#include "protocol/partition_map.h"
#include "services/membership/layout.h"
#include "storage/json.h"
#include "storage/manifest.h"

namespace tensorhold {
namespace {

using json::Json;

constexpr std::array<std::string_view, 6> kListingStates = {"running", "restarted", "doubtful",
                                                            "missing", "accepted",  "unborn"};

Json from_listing(const Listing& listed) {
  return {{"owner", listed.owner},
          {"copy", json::hex(listed.copy)},
          {"state", kListingStates.at(static_cast<std::size_t>(listed.state))},
          {"entry", listed.entry}};
}

Listing to_listing(const Json& from) {
  const auto* const state = std::ranges::find(kListingStates, json::text(from.at("state")));
  if (state == kListingStates.end()) throw invalid_argument("a copy has an unknown state");
  return {json::whole<MemberIndex>(from.at("owner")), json::id(from.at("copy")),
          static_cast<Listing::State>(state - kListingStates.begin()),
          json::whole<std::uint64_t>(from.at("entry"))};
}

Json from_chain(const Chain& chain) {
  return {{"epoch", chain.epoch},
          {"tenure", chain.tenure},
          {"copies", json::array_of(chain.copies, from_listing)},
          {"former", json::array_of(chain.former, from_listing)},
          {"wanted", chain.wanted},
          {"failed_over", chain.has_failed_over},
          {"pinned", chain.is_pinned}};
}

Chain to_chain(const Json& from) {
  return {json::whole<std::uint64_t>(from.at("epoch")),
          json::whole<std::uint64_t>(from.at("tenure")),
          json::each(from.at("copies"), to_listing),
          json::each(from.at("former"), to_listing),
          json::each(from.at("wanted"), json::whole<MemberIndex>),
          from.at("failed_over").get<bool>(),
          from.at("pinned").get<bool>()};
}

Json from_owner(const Layout::Owner& owner) {
  return {{"name", owner.name},        {"address", owner.address},
          {"host", owner.host},        {"incarnation", json::hex(owner.incarnation)},
          {"down", owner.is_down},     {"draining", owner.is_draining},
          {"forced", owner.is_forced}, {"left", owner.has_left}};
}

Layout::Owner to_owner(const Json& from) {
  return {json::text(from.at("name")),      json::text(from.at("address")), json::text(from.at("host")),
          json::id(from.at("incarnation")), from.at("down").get<bool>(),    from.at("draining").get<bool>(),
          from.at("forced").get<bool>(),    from.at("left").get<bool>()};
}

bool is_sound(const Chain& chain, std::size_t owners) {
  std::set<MemberIndex> listed;
  const auto is_known = [owners](MemberIndex owner) { return owner < owners; };
  const auto is_new = [&](MemberIndex owner) { return is_known(owner) && listed.insert(owner).second; };
  return !chain.copies.empty() && std::ranges::all_of(chain.copies, is_new, &Listing::owner) &&
         std::ranges::all_of(chain.former, is_known, &Listing::owner) &&
         std::ranges::all_of(chain.wanted, is_known);
}

}  // namespace

std::string to_json(const Layout& layout) {
  const Json text = {{"format", kFormat},
                     {"cluster", json::hex(layout.cluster)},
                     {"version", layout.version},
                     {"copies", layout.copies},
                     {"min_copies", layout.min_copies},
                     {"durable", layout.is_durable},
                     {"seats", layout.seats},
                     {"owners", json::array_of(layout.owners, from_owner)},
                     {"partitions", json::array_of(layout.chains, from_chain)}};
  return text.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Layout parse_layout(std::string_view text) {
  Layout layout = json::parse(text, [](const Json& from) {
    require_known_format(json::whole(from.at("format")));
    return Layout{json::id(from.at("cluster")),
                  json::whole<std::uint64_t>(from.at("version")),
                  json::whole<std::size_t>(from.at("copies")),
                  json::whole<std::size_t>(from.at("min_copies")),
                  from.at("durable").get<bool>(),
                  json::each(from.at("seats"), json::text),
                  json::each(from.at("owners"), to_owner),
                  json::each(from.at("partitions"), to_chain)};
  });
  const auto fits = [&layout](const Chain& chain) { return is_sound(chain, layout.owners.size()); };
  if (layout.chains.empty() || layout.chains.size() > PartitionMap::kSlots ||
      layout.seats.size() != layout.chains.size() || layout.copies == 0 ||
      !std::ranges::all_of(layout.chains, fits) || !adds_up(layout.view()))
    throw invalid_argument("its owners and partitions do not add up");
  return layout;
}

}  // namespace tensorhold
