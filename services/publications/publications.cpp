#include "services/publications/publications.h"

#include "core/fail.h"
#include "core/memory_budget.h"
#include "core/text.h"

namespace tensorhold {

Publications::Publications(Partition& partition, std::shared_ptr<Holder> holder, TrainingStats& stats,
                           MayPublish may_publish, OwnerMemory memory)
    : host_(partition.host()),
      partition_(partition),
      ledger_(partition.directory().ledger()),
      stats_(stats),
      may_publish_(std::move(may_publish)),
      memory_(std::move(memory)),
      waiters_(host_->loop),
      changes_(partition),
      parts_(partition, changes_, stats),
      sweeper_(partition, changes_, std::bind_front(&Publications::judge, this), std::move(holder)),
      drafts_(partition, {.on_published = [this](const std::string& name) { waiters_.wake(name); },
                          .on_abandoned =
                              [this](const std::string& name, const std::vector<PartitionId>& partitions) {
                                sweeper_.prompt(name, partitions, false);
                              }}) {
  partition.directory().listen_to_ledger([this](const std::string& name, const PublishedVersion& retired) {
    sweeper_.prompt(name, retired.partitions, true);
  });
}

Future<> Publications::restore(Loaded loaded) {
  const std::string name = loaded.record.id.name;
  const Future<> restored = parts_.restore(std::move(loaded));
  co_await on(host_->loop, restored);
  waiters_.wake(name);
}

void Publications::on_tick(Time now) {
  drafts_.on_tick(now);
  if (sparing_.expired()) sweeper_.on_tick(now);
}

// A prompt would be in vain during a restore. The end of that is a message or a timer, and so brings a tick.
Time Publications::next_tick() const {
  return std::min(drafts_.next_tick(), sparing_.expired() ? sweeper_.next_tick() : kNever);
}

// --- Readers ---

Future<Answer> Publications::serve(IncomingPtr incoming, const op::Latest& latest) {
  using enum op::Latest::Otherwise;
  for (;;) {
    incoming->require_wanted(host_->now());
    if (const PublishedVersion* const version = version_for(latest))
      co_return pin(*incoming->client, latest, *version);
    if (latest.otherwise == kNone) co_return Answer{result::Numbers()};
    const PublishedVersion* const current = ledger_.current(latest.name);
    if (latest.otherwise == kFail && current != nullptr) {
      throw not_found(
          "version {} of '{}' is not kept, and the current one is {}; publish with keep= to have older ones",
          latest.least, printable(latest.name), current->number);
    }
    if (latest.otherwise == kFail) {
      throw not_found("nothing is published under '{}'; give newer_than to wait for a first version",
                      printable(latest.name));
    }
    if (latest.seen_epoch != 0 && latest.least > 0 && may_publish_(*incoming->client))
      drafts_.raise_floor(latest.name,
                          static_cast<std::int64_t>(std::min<std::uint64_t>(latest.least - 1, kMaxVersion)));
    const Future<> news = waiters_.next(latest.name, incoming);
    co_await on(host_->loop, news);
  }
}

// If the numbers have started again since the reader last looked, a new version is news whatever its number.
const PublishedVersion* Publications::version_for(const op::Latest& latest) {
  const PublishedVersion* const current = partition_.directory().publication(latest.name);
  if (current == nullptr) return nullptr;
  if (latest.exact) return ledger_.numbered(latest.name, latest.least);
  const bool has_started_again =
      latest.seen_epoch != 0 && latest.seen_epoch != current->epoch && current->history == drafts_.history();
  return std::cmp_greater_equal(current->number, latest.least) || has_started_again ? current : nullptr;
}

// No full disk refuses a reader.
Answer Publications::pin(const ClientInfo& reader, const op::Latest& latest,
                         const PublishedVersion& version) {
  const Tensor* const outline = partition_.parts().find({latest.name, version.id}, kOutlinePart);
  if (outline == nullptr)
    throw conflict("the outline of '{}' is missing; publish it again", printable(latest.name));
  Answer answer{result::Numbers{static_cast<std::uint64_t>(version.number), version.id, version.epoch}};
  answer.payload.add(*outline);
  partition_.commit(std::nullopt, ObjectKey{latest.name},
                    change::PinVersion{version.id, {reader.origin, latest.pin, reader.holder, reader.ttl}});
  return answer;
}

Answer Publications::serve(const IncomingPtr& incoming, const op::Unpin& unpin) {
  const Incarnation origin = incoming->client->origin;
  if (ledger_.has_pin(origin, unpin.pin))
    partition_.commit(std::nullopt, ObjectKey{unpin.name}, change::UnpinVersion{origin, unpin.pin});
  return {};
}

// --- Letting go ---

Future<Answer> Publications::serve(IncomingPtr incoming, const op::TidyVersions& tidy) {
  using enum op::TidyVersions::Action;
  if (tidy.action == kExpire) co_return Answer{expire_oldest(tidy.name)};
  if (tidy.action == kAskForRoom) co_return Answer{result::Number{has_room_for(tidy)}};
  if (tidy.action == kSpare) {
    std::shared_ptr<void> held = sparing_.expired() ? std::make_shared<char>() : sparing_.lock();
    sparing_ = held;
    co_return Answer{result::Number(), {}, std::move(held)};
  }
  if (tidy.action == kMakeRoom) changes_.forget(tidy.name);
  const Future<std::uint64_t> swept = sweeper_.sweep(tidy.name, tidy.action == kSweepOrphans);
  const Future<> over = park(host_->loop, incoming, completion_of(swept));
  co_await on(host_->loop, over);
  if (tidy.action != kMakeRoom) co_return Answer{swept.get()};
  memory_.break_off_replies(std::bind_front(&Sweeper::uses_freed_parts, &sweeper_),
                            not_found("its version is gone"));
  const Future<> given_back = sweeper_.await_memory(incoming);
  co_await on(host_->loop, given_back);
  co_return Answer{swept.get()};
}

Result Publications::expire_oldest(const std::string& name) {
  const Ledger::Entries& all = ledger_.entries();
  const auto end = name.empty() ? all.end() : all.upper_bound(name);
  for (auto named = all.lower_bound(name); named != end; ++named) {
    for (const PublishedVersion& version : named->second) {
      if (version.standing == PublishedVersion::Standing::kKept) continue;
      const ObjectKey key{named->first};
      partition_.commit(std::nullopt, key, change::ExpireVersion{version.id});
      ++stats_.expired_versions;
      return WireValue{key.name};
    }
  }
  return result::Done();
}

bool Publications::has_room_for(const op::TidyVersions& asked) const {
  const std::shared_ptr<MemoryBudget>& budget = MemoryBudget::current();
  return !budget || budget->has_room_for_object(
                        memory_.lacking({asked.name, asked.version}, std::min(asked.bytes, budget->limit())));
}

Answer Publications::serve(const IncomingPtr& /*incoming*/, const op::Census& census) const {
  result::Numbers verdicts;
  for (const op::Census::Question& question : census.questions) verdicts.push_back(judge(question));
  return {std::move(verdicts)};
}

op::Census::Verdict Publications::judge(const op::Census::Question& question) const {
  if (ledger_.find(question.version) != nullptr || drafts_.is_open(question.version.generation) ||
      !sparing_.expired())
    return op::Census::kLive;
  const PublishedVersion* const current = ledger_.current(question.version.name);
  const bool knows_name =
      question.history == drafts_.history() || (current != nullptr && current->history == drafts_.history());
  return knows_name ? op::Census::kDead : op::Census::kOrphan;
}

}  // namespace tensorhold
