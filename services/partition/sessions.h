// What a partition remembers of its clients' writes, so that each is applied once across a restart.
#pragma once

#include <deque>
#include <optional>

#include "services/partition/entry.h"

namespace tensorhold {

SessionWrite write_of(const IncomingRequest& request, std::uint64_t answer = 0);

// Note [Sessions]
// Under one lease, the numbers of packets keep a write from running twice. A restart ends every lease, and a
// client then cannot know which of its unanswered writes ran. So the entry of each write names its client and
// its call, and the partition keeps the answer. The client sends those writes again, in order, and one that
// has an answer gets that. Each write also says which calls are finished, and their answers are dropped.
//
// A write that fails makes no entry, and may simply run again, unless a later write of its client to the same
// object has run. It is then refused, or it would run out of order.
//
// A session begins with its first write, and ends with its client's last lease. If the client did not close
// it, the client may only be asleep. So the session's last call is remembered, and nothing up to it runs
// again.
//
// One thread at a time.
class Sessions {
 public:
  static constexpr std::size_t kMaxEnded = 65'536;

  Sessions() = default;
  explicit Sessions(SessionStates states);

  // For a write that is sent again: its answer if it has run, or nothing if it may run now. Otherwise this
  // throws, with the outcome.
  std::optional<std::uint64_t> recall(const ClientInfo& client, RequestId call,
                                      std::span<const std::uint64_t> generations) const;

  void apply(const SessionWrite& write, const Changes& changes);
  void apply(const change::EndSession& end);
  void note_run(const CallId& call, std::uint64_t generation);  // of one that was only staged so far
  void forget_object(std::uint64_t generation);

  bool is_open(Incarnation origin) const;
  const SessionStates& states() const { return states_; }

 private:
  void end(Incarnation origin, SessionState& session);

  SessionStates states_;
  std::deque<Incarnation> ended_;  // the oldest first; some may have gone on since
};

}  // namespace tensorhold
