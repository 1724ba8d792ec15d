#include "client/publications/staging.h"

#include <set>

#include "core/async/coroutine.h"
#include "core/fail.h"

namespace tensorhold {
namespace {

using TidyAction = op::TidyVersions::Action;

// For what has been let go already. An owner that does not answer shows in the next step.
Future<> await_room_from(Holder& holder, const std::string& name, Time deadline) {
  return tidy_everywhere(holder, {name, TidyAction::kMakeRoom}, deadline).finished();
}

void add_expired_name(const Response& answer, std::set<std::string>& names) {
  const auto* const value = std::get_if<WireValue>(&answer.result);
  const auto* const name =
      value != nullptr && value->size() == 1 ? std::get_if<std::string>(value->data()) : nullptr;
  if (name != nullptr) names.insert(*name);
}

}  // namespace

Scatter tidy_everywhere(Holder& holder, const op::TidyVersions& tidy, Time deadline) {
  Scatter asked;
  for (PartitionId partition = 0; partition < holder.map().partitions().size(); ++partition)
    asked.send(holder, partition, {tidy, deadline});
  return asked;
}

Future<bool> expire_for_room(Holder& holder, std::string name, Time deadline) {
  std::set<std::string> expired;
  if (!name.empty()) {
    const Future<Response> asked = holder.router()
                                       .submit(holder.map().partitions().home_of(name),
                                               {op::TidyVersions{name, TidyAction::kExpire}, deadline})
                                       .response;
    const Response answer = co_await asked;
    add_expired_name(answer, expired);
  }
  if (expired.empty()) {
    const Scatter asked = tidy_everywhere(holder, {.action = TidyAction::kExpire}, deadline);
    const Future<> answered = asked.finished();
    co_await answered;
    for (std::size_t i = 0; i < asked.size(); ++i) add_expired_name(asked.response(i).get(), expired);
  }
  const bool has_expired_any = !expired.empty();
  if (!name.empty()) expired.insert(name);  // another rank may just have let one go
  std::vector<Future<>> tidied;
  tidied.reserve(expired.size());
  for (const std::string& each : expired) tidied.push_back(await_room_from(holder, each, deadline));
  const Future<> all = when_all(tidied);
  co_await all;
  co_return has_expired_any;
}

OpenDraft::OpenDraft(Holder& holder, const std::string& name, const Response& offered)
    : holder_(holder), receipt_(offered.receipt) {
  const auto& numbers = offered.as<result::Numbers>();
  if (numbers.size() != 4) throw conflict("the owner's reply is of the wrong kind");
  version_ = {name, numbers[0]};
  number_ = static_cast<std::int64_t>(numbers[1]);
  history_ = numbers[2];
  bytes_ = numbers[3];
}

Future<> OpenDraft::make_room_for_copies(Time deadline) const {
  const std::uint64_t share = bytes_ / holder_.map().partitions().size();
  if (!holder_.map().is_replicated() || share < holder_.map().min_shard_bytes()) co_return;
  for (bool has_tidied = false;; has_tidied = true) {
    const Scatter asked = tidy_everywhere(
        holder_, {version_.name, TidyAction::kAskForRoom, version_.generation, share}, deadline);
    const Future<> answered = asked.finished();
    co_await answered;
    bool has_room = true;
    for (std::size_t i = 0; i < asked.size(); ++i)
      has_room &= asked.response(i).get().as<result::Number>() != 0;
    if (has_room) co_return;
    const Future<bool> made = make_room(has_tidied, deadline);
    const bool may_have_more = co_await made;
    if (!may_have_more) co_return;
  }
}

// The first time, what has been let go already may be enough.
Future<bool> OpenDraft::make_room(bool has_tidied, Time deadline) const {
  if (has_tidied) return expire_for_room(holder_, version_.name, deadline);
  return await_room_from(holder_, version_.name, deadline).then([](const Future<>&) { return true; });
}

Future<> OpenDraft::stage(std::map<PartId, Payload> given, Time deadline) const {
  std::map<PartId, Payload> parts = std::move(given);
  for (bool has_tidied = false, is_last_try = false; !parts.empty(); has_tidied = true) {
    std::vector<Future<Response>> sent;
    sent.reserve(parts.size());
    for (const auto& [part, bytes] : parts) sent.push_back(send(part, bytes, deadline));
    const Future<> finished = when_all(sent);
    co_await finished;
    std::optional<Error> lack;
    auto part = parts.begin();
    for (const Future<Response>& each : sent) {
      const Error* const error = each.error();
      if (error != nullptr && error->code() != Code::kResourceExhausted) throw *error;
      if (error != nullptr) lack = *error;
      part = error != nullptr ? std::next(part) : parts.erase(part);
    }
    if (!lack) break;
    if (is_last_try) throw *lack;
    const Future<bool> made = make_room(has_tidied, deadline);
    const bool may_have_more = co_await made;
    is_last_try = !may_have_more;
  }
}

Future<Response> OpenDraft::send(PartId part, Payload bytes, Time deadline) const try {
  const PartitionMap& map = holder_.map().partitions();
  return holder_.router()
      .submit(partition_of_part(part, map.home_of(version_.name), map.size()),
              {.operation = op::StagePart{version_, part, number_, history_},
               .deadline = deadline,
               .payload = std::move(bytes),
               .paced = true})
      .response;
} catch (const Error& closed) {
  return failed_future<Response>(closed);
}

}  // namespace tensorhold
