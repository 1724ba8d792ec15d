#include "services/replica/following.h"

#include "services/journal/entry_codec.h"
#include "services/partition/by_size.h"

namespace tensorhold {
namespace {

template <class... Kinds>
bool begins_with(const Entry& entry) {
  return !entry.changes.empty() && is_one_of<Kinds...>(entry.changes.front().second);
}

// The head has had room for it.
template <class F>
auto with_room(F work) {
  const BudgetScope granted(MemoryBudget::stretched());
  return work();
}

// An entry on its way through the loop and a worker.
struct Following {
  // The changes of numbers come first in an entry, and only they may be made on a worker.
  void keep_and_change_numbers() {
    partition.keep(entry, attached);
    for (; done < entry.changes.size(); ++done) {
      const auto& [key, change] = entry.changes[done];
      if (!is_one_of<change::WriteSlices, change::UseRows, change::EraseRows, change::PackRows,
                     change::StartLog>(change))
        return;
      partition.follow(key, change);
    }
  }

  void change_the_rest() const {
    for (const auto& [key, change] : std::span(entry.changes).subspan(done)) partition.follow(key, change);
  }

  Partition& partition;
  Entry entry;
  Journal::Attachment attached;
  std::size_t done = 0;
};

bool is_small(const Entry& entry, const std::vector<ShardPtr>& shards, std::uint64_t bytes) {
  if (begins_with<change::PackRows, change::StartLog>(entry)) return false;
  if (shards.empty() ||
      !begins_with<change::WriteSlices, change::UseRows, change::EraseRows, change::Stage>(entry))
    return true;
  const std::shared_ptr<SetShard>& set = shards.front()->set;
  return runs_inline(shards.front()->spec().device, std::max(bytes, set ? set->weight_bytes() : 0));
}

}  // namespace

Future<> follow_parcel(Copy& copy, Tensor parcel, Task on_applied) {
  Partition& partition = copy.partition();
  const Host& host = *partition.host();
  const auto work =
      std::make_shared<Following>(Following{partition, with_room([&] { return entry_in(parcel); })});
  const auto finish = [work, &on_applied](bool has_begun) {
    with_room([&] {
      if (!has_begun) work->keep_and_change_numbers();
      work->change_the_rest();
    });
    on_applied();
  };
  if (begins_with<change::Begin, change::Cut>(work->entry)) {
    const Future<> finished =
        partition.scheduler().at_rest(partition.shards(), [&](const Scheduler::Turns& turns) {
          finish(false);
          if (const auto* cut = std::get_if<change::Cut>(&work->entry.changes.front().second))
            copy.checkpoints().follow(*cut, turns);
        });
    co_return co_await on(host.loop, finished);
  }
  if (begins_with<change::Install, change::PutParts>(work->entry)) {
    const Future<> built = run_on(*host.workers, [work] {
      work->attached = with_room([&] { return work->partition.build(work->entry); });
    });
    co_await on(host.loop, built);
  }

  std::vector<ShardPtr> shards;
  std::deque<Turn> turns;
  for (const auto& [key, change] : work->entry.changes) {
    ShardPtr shard = partition.shards().find(key);
    if (!shard || std::ranges::count(shards, shard) > 0) continue;
    turns.push_back(partition.scheduler().take(*shard));
    shards.push_back(std::move(shard));
  }
  for (const Turn& turn : turns) co_await turn;
  const bool is_large = !is_small(work->entry, shards, parcel.bytes());
  if (is_large) {
    const Future<> changed =
        run_on(*host.workers, [work] { with_room([&] { work->keep_and_change_numbers(); }); });
    co_await on(host.loop, changed);
  }
  finish(is_large);
}

}  // namespace tensorhold
