#include "services/membership/rearranging.h"

#include "core/fail.h"
#include "protocol/cluster_map.h"

namespace tensorhold {
namespace {

bool can_take_copies(const Layout::Owner& owner) { return owner.is_up() && !owner.is_draining; }

std::size_t takers_in(const Layout& layout) {
  return static_cast<std::size_t>(std::ranges::count_if(layout.owners, can_take_copies));
}

void drain(Layout& layout, const std::string& name, bool force) {
  const MemberIndex index = ClusterMap(layout.cluster, layout.view()).index_of(name);
  Layout::Owner& owner = layout.owners[index];
  for (const Chain& chain : layout.chains) {
    if (owner.is_up() || chain.find(index) == nullptr || layout.running_copies(chain) > 0) continue;
    throw conflict(
        "{} is down, and may have the last copy of partition {}; start it, or accept the loss with `psctl "
        "recover`",
        name, &chain - layout.chains.data());
  }
  if (can_take_copies(owner) && takers_in(layout) <= layout.copies) {
    if (takers_in(layout) == 1)
      throw conflict("{} has the last copy of every partition; add an owner first", name);
    throw conflict(
        "without {}, {} running owners would be left for {} copies; add an owner first, or use `psctl "
        "copies`",
        name, takers_in(layout) - 1, layout.copies);
  }
  owner.is_draining = true;
  owner.is_forced |= force;
}

void set_copies(Layout& layout, std::int64_t copies) {
  if (std::cmp_less(copies, layout.min_copies))
    throw invalid_argument("this cluster keeps at least {} of each partition, so not {} copies",
                           layout.min_copies, copies);
  if (std::cmp_greater(copies, std::max(takers_in(layout), layout.copies)))
    throw conflict("{} copies take as many running owners, and there are {}; add owners first", copies,
                   takers_in(layout));
  layout.copies = static_cast<std::size_t>(copies);
}

void recover(Layout& layout, std::int64_t partition, std::uint64_t fresh_copy) {
  using enum Listing::State;
  if (partition < 0 || partition >= std::ssize(layout.chains))
    throw not_found("there is no partition {}; they are 0 to {}", partition, layout.chains.size() - 1);
  Chain& chain = layout.chains[static_cast<std::size_t>(partition)];
  if (layout.running_copies(chain) > 0)
    throw conflict("partition {} is not down, so nothing is lost", partition);
  std::vector<Listing> states;
  for (const Listing& listed : chain.copies) {
    if (!layout.owners[listed.owner].is_up() || listed.state == kMissing) continue;
    if (listed.state != kDoubtful)
      throw conflict("{} is starting partition {}; wait for that", layout.owners[listed.owner].name,
                     partition);
    states.push_back(listed);
  }
  std::ranges::stable_sort(states, std::greater(), &Listing::entry);
  std::ranges::copy_if(chain.former, std::back_inserter(states),
                       [&](const Listing& old) { return layout.owners[old.owner].is_up(); });
  const auto taker = std::ranges::find_if(layout.owners, can_take_copies);
  if (taker != layout.owners.end())
    states.push_back({static_cast<MemberIndex>(taker - layout.owners.begin()), fresh_copy});
  if (states.empty()) throw conflict("no owner can take partition {}; add one first", partition);
  chain.shrink_to({{states.front().owner, states.front().copy, kAccepted}});
}

}  // namespace

void rearrange(Layout& layout, const op::Rearrange& request, std::uint64_t fresh_copy) {
  switch (request.action) {
    case op::Rearrange::Action::kDrain:
      return drain(layout, request.owner, request.force);
    case op::Rearrange::Action::kSetCopies:
      return set_copies(layout, request.number);
    case op::Rearrange::Action::kRecover:
      return recover(layout, request.number, fresh_copy);
  }
}

}  // namespace tensorhold
