#include "services/params/part_store.h"

#include "client/set_spec.h"
#include "core/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

// Up to here a kernel takes about as long as the two hops to a worker and back.
constexpr std::size_t kLargestInlineWrite = std::size_t{256} << 10;

// Runs `work(payload)` here or on a worker, by the size of the request's payload.
template <class F>
auto by_size(const HostPtr& host, const ExchangePtr& exchange, F work) {
  const auto timed = [host, exchange, work = std::move(work)] {
    const Time start = exchange->trace ? host->now() : Time();
    auto result = work(std::move(exchange->data));
    if (exchange->trace) {
      exchange->note(host->name(), "queued", exchange->admitted, start);
      exchange->note(host->name(), "running", start, host->now());
    }
    return result;
  };
  return exchange->request().payload_bytes <= kLargestInlineWrite ? ready_future(timed())
                                                                  : run_on(*host->workers, timed);
}

}  // namespace

Future<Answer> PartStore::write(ExchangePtr exchange, const op::Write& write) {
  check_name("a parameter set's name", write.set.name);
  check_spec(write.spec, host_->map);
  if (entries_.size() >= kMaxParts) {
    throw resource_exhausted("{} parameter sets are the limit; drop some", kMaxParts);
  }
  // Entered first, so that a removal that comes during the copy is not undone by its end.
  const auto entry = std::make_shared<Entry>();
  entry->creator = exchange->lessee->holder;
  entry->used = host_->now();
  if (!entries_.emplace(write.set, entry).second) throw conflict("this generation has a part here already");

  try {
    const auto made = by_size(host_, exchange, [host = host_, &write](std::shared_ptr<Storage> data) {
      return std::make_shared<Part>(write.spec, host->self, std::move(data), *host->pool);
    });
    entry->part = co_await on(host_->loop, made);
  } catch (...) {
    remove(write.set);
    throw;
  }
  co_return Answer();
}

Future<Answer> PartStore::access(ExchangePtr exchange, const op::Access& access) {
  const std::shared_ptr<Entry> entry = at(access.set);
  const Turn turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  entry->used = host_->now();
  exchange->require_wanted(entry->used);

  const auto done =
      by_size(host_, exchange, [host = host_, part = entry->part, &access](std::shared_ptr<Storage> data) {
        Payload payload = part->access(access, std::move(data), *host->pool);
        return Answer{part->version(), std::move(payload), nullptr};
      });
  co_return co_await on(host_->loop, done);
}

Future<Answer> PartStore::configure(ExchangePtr exchange, const op::Configure& configure) {
  const std::shared_ptr<Entry> entry = at(configure.set);
  const Turn turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  exchange->require_wanted(host_->now());
  entry->part->configure(configure.changes);
  co_return Answer();
}

result::Numbers PartStore::survey(const std::string& name) const {
  result::Numbers generations;
  for (auto entry = entries_.lower_bound({name, 0}); entry != entries_.end() && entry->first.name == name;
       ++entry) {
    generations.push_back(entry->first.generation);
  }
  return generations;
}

const std::shared_ptr<PartStore::Entry>& PartStore::at(const SetId& set) const {
  const auto found = entries_.find(set);
  if (found != entries_.end() && found->second->part) return found->second;
  if (set.incarnation != 0 && set.incarnation != host_->incarnation && survey(set.name).empty()) {
    throw owner_lost(
        "the owner has restarted, and lost its part of the set; unless another client has made the set anew, "
        "drop it and create it again");
  }
  throw not_found("the parameter set that this handle opened has been dropped; open it again");
}

}  // namespace tensorhold
