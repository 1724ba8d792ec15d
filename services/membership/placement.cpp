#include "services/membership/placement.h"

#include <map>
#include <optional>
#include <tuple>

namespace tensorhold {
namespace {

class Placer {
 public:
  Placer(Layout& layout, const std::vector<MemberIndex>& usable)
      : layout_(layout),
        usable_(usable),
        copies_(std::min(layout.copies, usable.size())),
        load_(layout.owners.size()) {}

  void run() {
    for (Chain& chain : layout_.chains) {
      std::erase_if(chain.wanted,
                    [this](MemberIndex owner) { return std::ranges::count(usable_, owner) == 0; });
      for (const MemberIndex owner : chain.wanted) ++load_[owner];
    }
    for (Chain& chain : layout_.chains) resize(chain);
    while (move_one()) {
    }
    spread_heads();
  }

 private:
  // How many of the chain's other copies are on the host of `owner`.
  std::ptrdiff_t neighbours(const Chain& chain, MemberIndex owner, MemberIndex but) const {
    return std::ranges::count_if(chain.wanted, [&](MemberIndex other) {
      return other != but && layout_.owners[other].host == layout_.owners[owner].host;
    });
  }

  void resize(Chain& chain) {
    const auto cost = [&](MemberIndex owner) {
      return std::tuple(neighbours(chain, owner, owner), chain.find(owner) == nullptr, load_[owner]);
    };
    while (chain.wanted.size() > copies_) {
      const auto worst = std::ranges::max_element(chain.wanted, {}, cost);
      --load_[*worst];
      chain.wanted.erase(worst);
    }
    while (chain.wanted.size() < copies_) {
      const MemberIndex best = std::ranges::min(
          usable_, {}, [&](MemberIndex owner) { return std::pair(chain.wants(owner), cost(owner)); });
      ++load_[best];
      chain.wanted.push_back(best);
    }
  }

  // Makes the best move that separates two copies, or evens the load. Each lowers the one measure or, leaving
  // that, the other, so there is an end to them.
  bool move_one() {
    using Merit = std::tuple<std::ptrdiff_t, int, std::ptrdiff_t, int>;
    std::optional<std::tuple<Merit, MemberIndex*, MemberIndex>> best;
    std::map<std::pair<MemberIndex, MemberIndex>, int> shared;  // chains, by two owners
    for (const Chain& chain : layout_.chains) {
      for (const MemberIndex one : chain.wanted) {
        for (const MemberIndex other : chain.wanted) ++shared[{one, other}];
      }
    }
    for (Chain& chain : layout_.chains) {
      for (MemberIndex& from : chain.wanted) {
        for (const MemberIndex to : usable_) {
          if (chain.wants(to)) continue;
          const std::ptrdiff_t separated = neighbours(chain, from, from) - neighbours(chain, to, from);
          const std::ptrdiff_t gap = load_[from] - load_[to];
          if (separated < 0 || (separated == 0 && gap < 2)) continue;
          const int spared = int{chain.find(from) == nullptr} + int{chain.find(to) != nullptr};
          // An owner that shares its chains with many others has many to take over from it.
          int mixed = 0;
          for (const MemberIndex other : chain.wanted)
            mixed += other != from ? shared[{from, other}] - shared[{to, other}] : 0;
          const Merit merit(separated, spared, gap, mixed);
          if (!best || merit > std::get<0>(*best)) best.emplace(merit, &from, to);
        }
      }
    }
    if (!best) return false;
    const auto [merit, from, to] = *best;
    --load_[*from];
    ++load_[*from = to];
    return true;
  }

  void spread_heads() {
    std::vector<std::ptrdiff_t> heads(layout_.owners.size());
    for (const Chain& chain : layout_.chains) ++heads[chain.wanted.front()];
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (const MemberIndex owner : usable_) {
        std::vector<bool> is_seen(heads.size());
        if (!pass_head_on(owner, heads[owner] - 2, heads, is_seen)) continue;
        --heads[owner];
        has_moved = true;
      }
    }
  }

  // To an owner with at most `most` heads, or to one that can pass another on in its turn.
  // NOLINTNEXTLINE(misc-no-recursion): once for each owner at most
  bool pass_head_on(MemberIndex owner, std::ptrdiff_t most, std::vector<std::ptrdiff_t>& heads,
                    std::vector<bool>& is_seen) {
    is_seen[owner] = true;
    for (const bool is_direct : {true, false}) {
      for (Chain& chain : layout_.chains) {
        if (chain.wanted.front() != owner) continue;
        for (MemberIndex& next : chain.wanted) {
          if (is_seen[next] || !(is_direct ? heads[next] <= most : pass_head_on(next, most, heads, is_seen)))
            continue;
          if (is_direct) ++heads[next];
          std::swap(chain.wanted.front(), next);
          return true;
        }
      }
    }
    return false;
  }

  Layout& layout_;
  const std::vector<MemberIndex>& usable_;
  const std::size_t copies_;
  std::vector<std::ptrdiff_t> load_;  // wanted copies, by owner
};

}  // namespace

void place(Layout& layout, const std::vector<MemberIndex>& usable) {
  if (!usable.empty()) Placer(layout, usable).run();
}

}  // namespace tensorhold
