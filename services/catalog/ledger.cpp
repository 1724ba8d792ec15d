#include "services/catalog/ledger.h"

#include <algorithm>
#include <ranges>

#include "core/fail.h"

namespace tensorhold {
namespace {

using Standing = PublishedVersion::Standing;

template <class Versions, class F>
auto* newest_among(Versions&& versions, F is_wanted) {
  const auto found = std::find_if(versions.rbegin(), versions.rend(), is_wanted);
  return found != versions.rend() ? &*found : nullptr;
}

auto has_id(std::uint64_t id) {
  return [id](const PublishedVersion& version) { return version.id == id; };
}

}  // namespace

std::span<const Ledger::Version> Ledger::versions_of(const std::string& name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() ? std::span(found->second) : std::span<const Version>();
}

const Ledger::Version* Ledger::current(const std::string& name) const {
  return newest_among(versions_of(name),
                      [](const Version& version) { return version.standing == Standing::kKept; });
}

const Ledger::Version* Ledger::find(const ObjectKey& version) const {
  return newest_among(versions_of(version.name), has_id(version.generation));
}

const Ledger::Version* Ledger::numbered(const std::string& name, std::uint64_t number) const {
  return newest_among(versions_of(name), [number](const Version& version) {
    return std::cmp_equal(version.number, number) && version.standing != Standing::kDropped;
  });
}

bool Ledger::has_pins_of(Incarnation origin) const {
  const auto first = pinned_.lower_bound({origin, 0});
  return first != pinned_.end() && first->first.first == origin;
}

// One that is restored may still be here, with readers.
void Ledger::apply(const std::string& name, const change::Publish& publish) {
  Version version = publish.version;
  if (const Version* const last = current(name)) version.highest = std::max(version.highest, last->highest);
  std::vector<Version>& versions = entries_[name];
  version.serial = versions.empty() ? 1 : versions.back().serial + 1;
  version.standing = Standing::kKept;
  if (Version* const same = newest_among(versions, has_id(version.id))) version.pins = std::move(same->pins);
  std::erase_if(versions, has_id(version.id));
  versions.push_back(std::move(version));
  std::uint32_t kept = 0;
  for (Version& each : std::views::reverse(versions)) {
    if (each.standing == Standing::kKept && ++kept > publish.keep) each.standing = Standing::kHeld;
  }
  retire_unwanted(name);
}

// A request that goes again may find a newer version than it did.
void Ledger::apply(const std::string& name, const change::PinVersion& pin) {
  const PinKey key(pin.pin.origin, pin.pin.id);
  const Version* const wanted = find({name, pin.version});
  if (wanted == nullptr) throw invalid_argument("there is no such version to hold");
  const auto is_same = [&key](const SnapshotPin& each) { return PinKey(each.origin, each.id) == key; };
  if (std::ranges::any_of(wanted->pins, is_same)) return;
  unpin(key);
  newest_among(entries_.at(name), has_id(pin.version))->pins.push_back(pin.pin);
  pinned_.emplace(key, name);
}

void Ledger::apply(const std::string& /*name*/, const change::UnpinVersion& unpin) {
  this->unpin({unpin.origin, unpin.pin});
}

void Ledger::apply(const std::string& name, const change::ExpireVersion& expire) {
  const Version* const version = find({name, expire.version});
  if (version == nullptr) return;
  for (const SnapshotPin& pin : std::vector(version->pins)) unpin({pin.origin, pin.id});
}

void Ledger::end_session(Incarnation origin) {
  while (has_pins_of(origin)) unpin(pinned_.lower_bound({origin, 0})->first);
}

void Ledger::unname(const std::string& name) {
  if (!entries_.contains(name)) return;
  for (Version& version : entries_.at(name)) version.standing = Standing::kDropped;
  retire_unwanted(name);
}

void Ledger::restore(const std::string& name, Version version) {
  for (const SnapshotPin& pin : version.pins) pinned_.emplace(PinKey(pin.origin, pin.id), name);
  std::vector<Version>& versions = entries_[name];
  const auto place = std::ranges::upper_bound(versions, version.serial, {}, &Version::serial);
  versions.insert(place, std::move(version));
}

void Ledger::unpin(PinKey pin) {
  const auto held = pinned_.extract(pin);
  if (!held) return;
  for (Version& version : entries_.at(held.mapped()))
    std::erase_if(version.pins,
                  [pin](const SnapshotPin& each) { return PinKey(each.origin, each.id) == pin; });
  retire_unwanted(held.mapped());
}

void Ledger::retire_unwanted(const std::string& name) {
  std::vector<Version>& versions = entries_.at(name);
  std::erase_if(versions, [&](const Version& version) {
    const bool is_unwanted = version.standing != Standing::kKept && version.pins.empty();
    if (is_unwanted && listener_) listener_(name, version);
    return is_unwanted;
  });
  if (versions.empty()) entries_.erase(name);
}

}  // namespace tensorhold
