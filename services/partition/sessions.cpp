#include "services/partition/sessions.h"

#include <algorithm>

#include "core/fail.h"

namespace tensorhold {

SessionWrite write_of(const IncomingRequest& request, std::uint64_t answer) {
  const ClientInfo& client = *request.client;
  return {.origin = client.origin,
          .key = client.key,
          .ttl = client.ttl,
          .call = request.request().call,
          .floor = request.request().floor,
          .answer = answer,
          .is_push = request.handling.effect == Effect::kPushes &&
                     std::holds_alternative<op::Rows>(request.operation),
          .is_abandoned = request.abandoned()};
}

Sessions::Sessions(SessionStates states) : states_(std::move(states)) {
  for (const auto& [origin, session] : states_.by_origin) {
    if (session.ended) ended_.push_back(origin);
  }
}

bool Sessions::is_open(Incarnation origin) const {
  const auto found = states_.by_origin.find(origin);
  return found != states_.by_origin.end() && !found->second.ended;
}

std::optional<std::uint64_t> Sessions::recall(const ClientInfo& client, RequestId call,
                                              std::span<const std::uint64_t> generations) const {
  const auto found = states_.by_origin.find(client.origin);
  const bool is_new = found == states_.by_origin.end();
  if (is_new && !states_.has_forgotten) return std::nullopt;
  if (is_new || found->second.key != client.key || call < found->second.floor) {
    throw expired(
        "this client was away for longer than its lease, so the owner no longer knows whether it ran")
        .at("", Outcome::kUnknown);
  }

  const SessionState& session = found->second;
  if (const auto answer = session.answers.find(call); answer != session.answers.end()) return answer->second;
  const auto is_overtaken = [&](std::uint64_t generation) {
    const auto last = session.last_calls.find(generation);
    return last != session.last_calls.end() && last->second.write > call;
  };
  if (std::ranges::any_of(generations, is_overtaken)) {
    throw unavailable("it failed just before the owner restarted, and the reason is lost");
  }
  return std::nullopt;
}

void Sessions::apply(const SessionWrite& write, const Changes& changes) {
  const bool has_outlived_session = write.is_abandoned && !is_open(write.origin);
  SessionState& session = states_.by_origin[write.origin];
  session.key = write.key;
  session.ttl = write.ttl;
  session.ended = false;
  session.floor = std::max(session.floor, write.floor);
  auto& answers = session.answers;
  const Change* const first = changes.empty() ? nullptr : &changes.front().second;
  const auto* const rows = std::get_if<change::UseRows>(first);
  const bool is_pull = rows != nullptr && rows->action == change::UseRows::Action::kPull;
  if (!is_pull && std::get_if<change::Stage>(first) == nullptr)
    answers.insert_or_assign(answers.end(), write.call, write.answer);
  // Beyond what a client can have unfinished, in case it never raises its floor.
  if (answers.size() > 2 * kMaxPendingRequests)
    session.floor = std::max(session.floor, answers.begin()->first + 1);
  answers.erase(answers.begin(), answers.lower_bound(session.floor));

  for (const auto& [object, change] : changes) {
    if (!is_one_of<change::WriteSlices, change::UseRows, change::EraseRows, change::Configure>(change))
      continue;
    SessionState::LastCalls& last = session.last_calls[object.generation];
    last.write = write.call;
    if (write.is_push) last.push = write.call;
  }
  if (has_outlived_session) end(write.origin, session);
}

void Sessions::note_run(const CallId& call, std::uint64_t generation) {
  const auto found = states_.by_origin.find(call.origin);
  if (found == states_.by_origin.end()) return;
  SessionState& session = found->second;
  if (session.ended) {
    session.floor = std::max(session.floor, call.number + 1);
  } else {
    session.answers.emplace(call.number, 0);
    session.last_calls[generation].write = call.number;
  }
}

void Sessions::apply(const change::EndSession& end) {
  const auto found = states_.by_origin.find(end.origin);
  if (found == states_.by_origin.end()) return;
  if (end.is_closed) {
    states_.by_origin.erase(found);
  } else {
    this->end(end.origin, found->second);
  }
}

void Sessions::end(Incarnation origin, SessionState& session) {
  if (!session.answers.empty()) session.floor = session.answers.rbegin()->first + 1;
  session.answers.clear();
  session.last_calls.clear();
  session.ended = true;

  ended_.push_back(origin);
  if (ended_.size() <= kMaxEnded) return;
  if (!is_open(ended_.front())) states_.has_forgotten |= states_.by_origin.erase(ended_.front()) > 0;
  ended_.pop_front();
}

void Sessions::forget_object(std::uint64_t generation) {
  for (auto& [origin, session] : states_.by_origin) session.last_calls.erase(generation);
}

}  // namespace tensorhold
