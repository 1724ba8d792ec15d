#include "services/publications/sweeper.h"

#include "core/fail.h"
#include "services/partition/waiters.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

constexpr Duration kSweepPeriod = std::chrono::seconds(10);
constexpr Duration kPauseWithinASweep = std::chrono::milliseconds(50);
constexpr Duration kMemoryPollPeriod = std::chrono::milliseconds(5);
constexpr Duration kLongestWaitForMemory = std::chrono::milliseconds(500);
constexpr std::size_t kVersionsAtOnce = 4096;

}  // namespace

Sweeper::Sweeper(Partition& partition, PartChanges& changes, Judge judge, std::shared_ptr<Holder> holder)
    : host_(partition.host()),
      partition_(partition),
      changes_(changes),
      judge_(std::move(judge)),
      holder_(std::move(holder)),
      next_look_(host_->now() + (partition.parts().entries().empty() ? kSweepPeriod : kPauseWithinASweep)) {}

void Sweeper::prompt(const std::string& name, const std::vector<PartitionId>& partitions, bool with_orphans) {
  for (const PartitionId partition : partitions) {
    if (partition < host_->map.partitions().size()) prompts_[{name, partition}] |= with_orphans;
  }
}

Time Sweeper::next_tick() const {
  if (halted_ || holder_->requester().closed()) return kNever;
  if (!prompts_.empty()) return host_->now();
  return partition_.parts().entries().empty() ? kNever : next_look_;
}

void Sweeper::on_tick(Time now) {
  if (halted_ || (prompts_.empty() && now < next_look_) || holder_->requester().closed()) return;
  using enum op::TidyVersions::Action;
  const ContextScope nobodys({.observed = false});
  for (const auto& [to, with_orphans] : std::exchange(prompts_, {})) {
    if (to.second == partition_.id()) {
      sweep(to.first, with_orphans);
    } else {
      holder_->router().submit(
          to.second, {.operation = op::TidyVersions{to.first, with_orphans ? kSweepOrphans : kSweep},
                      .deadline = holder_->requester().now() + kSweepPeriod,
                      .holds_barrier = false});
    }
  }
  if (now >= next_look_) look_further();
}

void Sweeper::look_further() {
  const PartStore::Entries& shares = partition_.parts().entries();
  std::map<PartitionId, Asked> by_home;
  auto next = shares.lower_bound(next_to_look_at_);
  for (std::size_t count = 0; next != shares.end() && count < kVersionsAtOnce; ++next, ++count) {
    const auto& [version, share] = *next;
    by_home[host_->map.partitions().home_of(version.name)].push_back(
        {{version, share.history}, share.last_put});
  }
  next_to_look_at_ = next != shares.end() ? next->first : ObjectKey();
  next_look_ = host_->now() + (next != shares.end() ? kPauseWithinASweep : kSweepPeriod);
  for (auto& [home, asked] : by_home) settle(home, std::move(asked), false);
}

Future<std::uint64_t> Sweeper::sweep(const std::string& name, bool with_orphans) {
  Asked asked;
  for (const auto& [version, share] : partition_.parts().named(name))
    asked.push_back({{version, share.history}, share.last_put});
  if (asked.empty()) return ready_future(std::uint64_t{0});
  return settle(host_->map.partitions().home_of(name), std::move(asked), with_orphans);
}

Future<std::uint64_t> Sweeper::settle(PartitionId home, Asked asked, bool with_orphans) {
  op::Census census;
  for (const auto& [question, last_put] : asked) census.questions.push_back(question);
  const Future<result::Numbers> verdicts = ask(home, std::move(census));
  const Future<> answered = completion_of(verdicts);
  co_await on(host_->loop, answered);
  // The home may have made its cut before it let a version go.
  while (partition_.gate().is_barred()) {
    const Future<> free = partition_.gate().unbarred();
    co_await on(host_->loop, free);
  }
  std::uint64_t count = 0;
  if (halted_ || verdicts.error() != nullptr || verdicts.get().size() != asked.size()) co_return count;
  for (std::size_t i = 0; i < asked.size(); ++i) {
    const auto& [question, last_put] = asked[i];
    const PartStore::Share* const share = partition_.parts().find(question.version);
    if (share == nullptr || share->last_put != last_put) continue;
    share->is_orphan = verdicts.get()[i] == op::Census::kOrphan;
    if (verdicts.get()[i] != op::Census::kDead && !(share->is_orphan && with_orphans)) continue;
    free(question.version);
    ++count;
  }
  co_return count;
}

Future<result::Numbers> Sweeper::ask(PartitionId home, op::Census census) {
  if (home == partition_.id()) {
    result::Numbers verdicts;
    for (const op::Census::Question& question : census.questions) verdicts.push_back(judge_(question));
    co_return verdicts;
  }
  const Submitted sent = [&] {
    const ContextScope nobodys({.observed = false});
    return holder_->router().submit(home, {.operation = std::move(census),
                                           .deadline = holder_->requester().now() + kSweepPeriod,
                                           .holds_barrier = false});
  }();
  const Response response = co_await on(host_->loop, sent.response);
  co_return response.as<result::Numbers>();
}

void Sweeper::free(const ObjectKey& version) {
  freed_.remove_if([](const std::weak_ptr<Storage>& memory) { return memory.expired(); });
  for (const auto& [id, part] : partition_.parts().find(version)->parts) freed_.emplace_back(part.storage());
  changes_.before_freeing(version);
  partition_.commit(std::nullopt, version, change::DropParts());
}

bool Sweeper::uses_freed_parts(const Payload& payload) const {
  const Storage* const used = payload.first_storage();
  return used != nullptr && std::ranges::any_of(freed_, [used](const std::weak_ptr<Storage>& freed) {
           const std::shared_ptr<Storage> part = freed.lock();
           return part && !std::less()(used->data(), part->data()) &&
                  std::less()(used->data(), part->data() + part->size());
         });
}

Future<> Sweeper::await_memory(IncomingPtr incoming) {
  const Time end = host_->now() + kLongestWaitForMemory;
  while (!halted_ && host_->now() < end && !std::ranges::all_of(freed_, &std::weak_ptr<Storage>::expired)) {
    incoming->require_wanted(host_->now());
    const Promise<> later;
    holder_->requester().call_after(kMemoryPollPeriod, [later] { later.set_value(); });
    const Future<> paused = park(host_->loop, incoming, later.future());
    co_await on(host_->loop, paused);
  }
}

}  // namespace tensorhold
