#include "services/publications/changes.h"

#include "protocol/versions/patch.h"

namespace tensorhold {
namespace {

constexpr int kMostSteps = 8;

}  // namespace

const std::shared_ptr<PartChanges::Link>& PartChanges::link_of(const ObjectKey& version, PartId part) {
  std::shared_ptr<Link>& link = links_[{version.name, version.generation}][part];
  if (!link) link = std::make_shared<Link>(Link{parts_.find(version)->number, *parts_.find(version, part)});
  return link;
}

// The part follows the last one that came with the same place and size.
void PartChanges::on_staged(const ObjectKey& version, PartId part) {
  const std::shared_ptr<Link> link = link_of(version, part);
  if (link->earlier || !link->later.expired()) return;  // it has come again
  const PartStore::Entries::value_type* last = nullptr;
  for (const auto& other : parts_.named(version.name)) {
    const Tensor* const twin = parts_.find(other.first, part);
    if (other.second.number >= link->number || twin == nullptr || twin->bytes() != link->bytes->bytes())
      continue;
    if (last == nullptr || other.second.number > last->second.number) last = &other;
  }
  if (last == nullptr) return;
  link->earlier = link_of(last->first, part);
  link->earlier->later = link;
  shorten(*link);
  if (is_anywhere(link.get(), &Link::was_asked_for_changes)) compare_with_earlier(*link);
}

void PartChanges::on_read(const ObjectKey& version, PartId part, bool asks_for_changes) {
  Link& link = *link_of(version, part);
  link.was_read = true;
  link.was_asked_for_changes |= asks_for_changes;
}

bool PartChanges::is_anywhere(const Link* from, bool Link::* flag) {
  while (from != nullptr && !(from->*flag)) from = from->earlier.get();
  return from != nullptr;
}

// The patches of a chain take at most a quarter of a part.
void PartChanges::shorten(Link& newest) {
  std::size_t bytes = 0;
  int steps = 0;
  for (Link* link = &newest; link != nullptr; link = link->earlier.get()) {
    const bool is_known = link->step && link->step->done() && link->step->error() == nullptr;
    if (is_known) bytes += link->step->get() ? link->step->get()->bytes() : newest.bytes->bytes();
    if (++steps <= kMostSteps && bytes <= newest.bytes->bytes() / 4) continue;
    link->earlier.reset();
    link->step.reset();
  }
}

// False if it is too late for that.
bool PartChanges::compare_with_earlier(Link& link) const {
  if (!link.step && link.earlier && link.earlier->bytes && link.bytes) {
    link.step = run_on(*host_->workers, [before = *link.earlier->bytes, after = *link.bytes] {
      return patch_between(before, after);
    });
  }
  return link.step.has_value();
}

std::optional<std::vector<PartChanges::Step>> PartChanges::steps_since(std::int64_t since,
                                                                       const ObjectKey& version,
                                                                       PartId part) {
  std::vector<Link*> way;
  Link* link = link_of(version, part).get();
  for (; link != nullptr && link->number > since; link = link->earlier.get()) way.push_back(link);
  if (link == nullptr || link->number != since) return std::nullopt;
  std::vector<Step> steps;
  for (Link* each : way) {
    if (!compare_with_earlier(*each)) return std::nullopt;
    steps.push_back(*each->step);
  }
  return steps;
}

void PartChanges::before_freeing(const ObjectKey& version) {
  const auto freed = links_.extract(version);
  if (!freed) return;
  for (const auto& [part, link] : freed.mapped()) {
    if (const std::shared_ptr<Link> later = link->later.lock()) {
      if (is_anywhere(link->earlier.get(), &Link::was_read)) compare_with_earlier(*link);
      if (is_anywhere(link.get(), &Link::was_read)) compare_with_earlier(*later);
    }
    link->bytes.reset();
  }
}

void PartChanges::forget(const std::string& name) {
  links_.erase(links_.lower_bound({name, 0}), links_.upper_bound({name, ~std::uint64_t{0}}));
}

}  // namespace tensorhold
