#include "services/checkpoint/backups.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/memory_budget.h"
#include "core/text.h"
#include "rref/value/packing.h"

namespace tensorhold {
namespace {

constexpr Duration kPatienceWithBackups = std::chrono::seconds(1);

// It is out of the map while a request works on it, so that a failure ends it.
template <class T>
std::shared_ptr<T> take(std::map<LeaseId, std::shared_ptr<T>>& under_way, LeaseId lease) {
  auto found = under_way.extract(lease);
  if (!found)
    throw expired("this was broken off: by an earlier failure, or by the end of a lease or of the owner");
  return std::move(found.mapped());
}

}  // namespace

Future<Value> Backups::serve(IncomingPtr incoming, const op::Dump& dump) {
  const LeaseId lease = incoming->client->lease;
  const Permit permit = queues_.join(lease);
  co_await on(host_->loop, permit.ready());
  incoming->require_wanted(host_->now());
  incoming->backlog->require_room();
  std::shared_ptr<Capture> capture;
  if (dump.anew) {
    dumps_.erase(lease);
    const Capture::Config config{.patience = kPatienceWithBackups, .attempt = dump.anew->attempt};
    const auto cut = cuts_.make(dump.anew->hold, [&](const Scheduler::Turns& turns) {
      capture = std::make_shared<Capture>(partition_, turns, config);
    });
    co_await on(host_->loop, cut);
  } else {
    capture = take(dumps_, lease);
  }
  const Future<Capture::Item> next = capture->next();
  const Capture::Item item = co_await on(host_->loop, next);
  if (std::holds_alternative<std::monostate>(item)) co_return Value();

  if (!incoming->abandoned()) dumps_[lease] = std::move(capture);
  const auto* object = std::get_if<Capture::Object>(&item);
  co_return object != nullptr ? Value(to_json(object->record)) : to_value(std::get<Page>(item));
}

Future<Answer> Backups::serve(IncomingPtr incoming, const op::Load& load) {
  const LeaseId lease = incoming->client->lease;
  const Permit permit = queues_.join(lease);
  co_await on(host_->loop, permit.ready());
  std::shared_ptr<Loader> loader = load.record.empty() ? take(loads_, lease) : nullptr;
  loads_.erase(lease);
  incoming->require_wanted(host_->now());
  if (!loader) {
    Record record = parse_record(load.record);
    require_free(record);
    record.creator = incoming->client->holder;
    record.committed.reset();  // that is for a commit to do
    record.round.reset();
    record.order.reset();
    record.in_use = false;
    loader = std::make_shared<Loader>(host_, partition_.id(), std::move(record), host_->now());
  }

  const Future<std::optional<Loaded>> done = run_on(*host_->workers, [loader, incoming, &load] {
    // The sender has checked that all objects fit, and may have dropped those that they replace. So the page
    // that is being copied must not count against them.
    const std::shared_ptr<MemoryBudget> own = MemoryBudget::current();
    const BudgetScope room(own ? MemoryBudget::stretched(own->limit()) : nullptr);
    if (!load.page.empty()) loader->add(to_page(unpack(load.page, std::move(incoming->data))));
    return load.last ? std::optional(loader->finish()) : std::nullopt;
  });
  std::optional<Loaded> loaded = co_await on(host_->loop, done);
  incoming->require_wanted(host_->now());
  if (loaded) {
    require_free(loaded->record);
    const Future<> installed = installer_.install(std::move(*loaded));
    co_await on(host_->loop, installed);
  } else {
    loads_[lease] = std::move(loader);
  }
  co_return Answer();
}

void Backups::require_free(const Record& record) const {
  if (record.is_publication) throw invalid_argument("a version is published, not loaded");
  if (partition_.shards().entries().contains(record.id))
    throw conflict("'{}' is here already", printable(record.id.name));
}

void Backups::on_tick(Time now) {
  for (const auto& [lease, capture] : dumps_) capture->on_tick(now);
}

Time Backups::next_tick() const {
  Time next = kNever;
  for (const auto& [lease, capture] : dumps_) next = std::min(next, capture->next_tick());
  return next;
}

void Backups::on_lease_end(LeaseId lease) {
  dumps_.erase(lease);
  if (auto unfinished = loads_.extract(lease)) host_->free_elsewhere(std::move(unfinished.mapped()));
}

}  // namespace tensorhold
