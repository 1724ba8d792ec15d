#include "services/publications/names.h"

#include "client/publications/publishing.h"
#include "core/fail.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "rref/value/leaves.h"

namespace tensorhold {

Future<Answer> Names::bind(IncomingPtr incoming, const op::Bind& bind) {
  check_name("a name", bind.name);
  const RRef ref = references_.import(*incoming, bind.ref, bind.name);
  co_await on(host_->loop, fork_of(ref)->confirmation());
  incoming->require_wanted(host_->now());
  directory_.bind(bind.name, ref, incoming->client->holder);
  co_return Answer();
}

Answer Names::lookup(const op::Lookup& lookup) {
  return references_.answer_with(directory_.lookup(lookup.name));
}

Future<Answer> Names::publish(IncomingPtr incoming, const op::Publish& publish) {
  check_name("a name", publish.name);
  if (publish.ref.owner != host_->self || host_->map.partitions().home_of(publish.name) != host_->self)
    throw invalid_argument("a version must be stored at the name's home");
  const RRef ref = references_.import(*incoming, publish.ref, publish.name);
  const Future<Value> value = fork_of(ref)->local().value();
  co_await on(host_->loop, value);
  if (gpu_bytes_of(value.get()) > 0) throw invalid_argument("a version must be stored in host memory");
  incoming->require_wanted(host_->now());

  const Directory::Published* const current = directory_.publication(publish.name);
  const std::int64_t least = current != nullptr ? current->version + 1 : 0;
  if (publish.exact && publish.version < least) {
    throw conflict("version {} is not above the current one, {}; give a higher one, or none", publish.version,
                   least - 1);
  }
  const std::int64_t version = std::max(publish.version, least);
  if (version > kMaxVersion)
    throw invalid_argument("a version is at most 2^62; drop the name to start again");
  directory_.publish(publish.name, {version, keys_of_version(value.get()), bytes_of(value.get()), ref},
                     incoming->client->holder);
  waiters_.wake(publish.name);
  co_return Answer{static_cast<result::Number>(version)};
}

void Names::restore(const Record& record, Dict tensors) {
  const Value value = std::move(tensors);
  Directory::Published published{static_cast<std::int64_t>(record.version), keys_of_version(value),
                                 bytes_of(value), references_.keep(value, record.id.name)};
  directory_.restore(
      record.id.name,
      {.state = std::move(published), .creator = record.creator, .rolled_back = record.rolled_back});
  waiters_.wake(record.id.name);
}

Future<Answer> Names::latest(IncomingPtr incoming, const op::Latest& latest) {
  for (;;) {
    incoming->require_wanted(host_->now());
    const Directory::Published* const current = directory_.publication(latest.name);
    if (current != nullptr && std::cmp_greater_equal(current->version, latest.least)) {
      co_return references_.answer_with(describe_version(current->version, current->keys, current->ref));
    }
    if (latest.otherwise == op::Latest::Otherwise::kNone) co_return references_.answer_with(Value());
    if (latest.otherwise == op::Latest::Otherwise::kFail) {
      throw not_found("nothing is published under '{}'; give newer_than to wait for a first version",
                      printable(latest.name));
    }
    const Future<> news = waiters_.next(latest.name, incoming);
    co_await on(host_->loop, news);
  }
}

}  // namespace tensorhold
