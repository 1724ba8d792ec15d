#include "services/publications/publications.h"

#include "client/publications/publishing.h"
#include "core/fail.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "rref/value/leaves.h"

namespace tensorhold {

Future<Answer> Publications::serve(IncomingPtr incoming, const op::Bind& bind) {
  check_name("a name", bind.name);
  const RRef ref = references_.import(*incoming, bind.ref, bind.name);
  co_await on(host_->loop, fork_of(ref)->confirmation());
  incoming->require_wanted(host_->now());
  const Directory::Entry* const entry = directory_.find(bind.name);
  if (entry == nullptr) {
    directory_.add(bind.name, {ref, 0, incoming->client->holder});
  } else if (const auto* bound = std::get_if<RRef>(&entry->state);
             bound == nullptr || bound->id() != ref.id()) {
    throw conflict("the name '{}' is taken, by {}; drop it first", printable(bind.name),
                   bound != nullptr ? "another reference" : fmt::format("a {}", entry->noun()));
  }
  co_return Answer();
}

Answer Publications::serve(const IncomingPtr& /*incoming*/, const op::Lookup& lookup) {
  const Directory::Entry* const entry = directory_.find(lookup.name);
  if (entry == nullptr) {
    throw not_found("no reference is bound to '{}'; `psctl ls` lists the names", printable(lookup.name));
  }
  if (const auto* ref = std::get_if<RRef>(&entry->state)) return references_.answer_with(*ref);
  throw other_kind(lookup.name, *entry, "reference");
}

// The lease's later requests wait, or they could overtake this one while its tensors arrive or are journaled.
Future<Answer> Publications::serve(IncomingPtr incoming, const op::Publish& publish) {
  partition_.gate().occupy(incoming->client->lease);
  const Future<Answer> answer = switch_to(incoming, publish);
  const Future<> over = completion_of(answer);
  co_await on(host_->loop, over);
  partition_.gate().vacate(incoming->client->lease);
  co_return answer.get();
}

Future<Answer> Publications::switch_to(IncomingPtr incoming, const op::Publish& publish) {
  check_name("a name", publish.name);
  if (publish.ref.owner != host_->self && host_->map.is_replicated())
    throw owner_lost("the version was stored on an owner that no longer serves the name");
  if (publish.ref.owner != host_->self || host_->map.partitions().home_of(publish.name) != partition_.id())
    throw invalid_argument("a version must be stored at the name's home");
  const RRef ref = references_.import(*incoming, publish.ref, publish.name);
  const Future<Value> value = fork_of(ref)->local().value();
  co_await on(host_->loop, value);
  if (gpu_bytes_of(value.get()) > 0) throw invalid_argument("a version must be stored in host memory");
  incoming->require_wanted(host_->now());
  next_version(publish);
  change::Publish version{.tensors = std::make_shared<const Value>(value.get()),
                          .keys = keys_of_version(value.get()),
                          .bytes = bytes_of(value.get()),
                          .publisher = incoming->client->holder};

  const Future<Journal::Attachment> attached = attach(version.tensors);
  co_await on(host_->loop, attached);
  version.version = next_version(publish);
  const auto number = static_cast<result::Number>(version.version);
  this->publish({incoming.get(), number, &attached.get()}, publish.name, std::move(version), ref);
  co_return Answer{number};
}

std::int64_t Publications::next_version(const op::Publish& publish) {
  const Directory::Published* const current = directory_.publication(publish.name);
  const std::int64_t least = current != nullptr ? current->version + 1 : 0;
  if (publish.exact && publish.version < least) {
    throw conflict("version {} is not above the current one, {}; give a higher one, or none", publish.version,
                   least - 1);
  }
  const std::int64_t version = std::max(publish.version, least);
  if (version > kMaxVersion)
    throw invalid_argument("a version is at most 2^62; drop the name to start again");
  return version;
}

Future<Journal::Attachment> Publications::attach(std::shared_ptr<const Value> tensors) {
  if (!partition_.is_journaled()) return ready_future(Journal::Attachment());
  return run_on(*host_->workers,
                [this, tensors = std::move(tensors)] { return partition_.attach(tensors->as<Dict>()); });
}

Future<> Publications::restore(Loaded loaded) {
  const std::string name = loaded.record.id.name;
  change::Publish version = publication_of(std::move(loaded));
  const Future<Journal::Attachment> attached = attach(version.tensors);
  co_await on(host_->loop, attached);
  const RRef ref = references_.keep(*version.tensors, name);
  publish({.attached = &attached.get()}, name, std::move(version), ref);
}

void Publications::on_recovered() {
  for (const auto& [name, entry] : directory_.entries()) {
    if (!std::holds_alternative<Directory::Published>(entry.state)) continue;
    Directory::Published& published = *directory_.publication(name);
    published.ref = references_.keep(*published.tensors, name);
  }
}

void Publications::publish(Cause cause, const std::string& name, change::Publish version, RRef ref) {
  version.journaled = cause.attached->pieces;
  directory_.require_room_for(name);
  partition_.commit(cause, ObjectKey{name}, version);
  directory_.publication(name)->ref = std::move(ref);
  waiters_.wake(name);
}

Future<Answer> Publications::serve(IncomingPtr incoming, const op::Latest& latest) {
  for (;;) {
    incoming->require_wanted(host_->now());
    const Directory::Published* const current = directory_.publication(latest.name);
    if (current != nullptr && std::cmp_greater_equal(current->version, latest.least)) {
      co_return references_.answer_with(
          describe_version(current->version, current->keys, current->ref.value(), host_->history));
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
