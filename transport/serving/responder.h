// An owner's side of the protocol: it grants, renews and ends leases. A ServedLease does the work under each.
#pragma once

#include <absl/container/btree_map.h>

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "core/async/executor.h"
#include "core/recycling.h"
#include "transport/link/link.h"
#include "transport/serving/received_request.h"
#include "transport/serving/region_importer.h"

namespace tensorhold {

class ServedLease;

enum class LeaseEnd : std::uint8_t { kExpired, kRevoked, kClosed, kGoodbye };

// An owner's time as the head of one partition. To a client, each is like a run of a process.
struct Tenure {
  Incarnation incarnation = 0;
  History history;
};

// Events and time in, effects out: no socket, lock, thread or clock.
class Responder {
 public:
  struct Config {
    Welcome identity;  // all that does not depend on the Hello, or on `limits`
    FlowLimits limits;
    std::size_t max_leases = 16'384;
    std::size_t max_open_requests = 2 * kMaxPendingRequests;  // per lease; further packets are not taken
    std::function<std::uint64_t()> random_id;

    // Reads a request's body, once, and sets the result's `handling`. It does not throw.
    std::function<ReceivedPtr(const Request&)> read = [](const Request&) {
      return std::make_shared<ReceivedRequest>();
    };

    // Where a request's payload goes as it arrives; default: the host. What it throws refuses the request.
    std::function<Device(const ReceivedRequest&)> landing;
    std::shared_ptr<Executor> copiers;  // help to bring long payloads there; see Arrival

    std::function<bool(const KeyId&)> knows;  // whether a key may take a lease; default: any
    RegionImporter::Claim claim;
    Time started;
    std::function<History()> history = [] { return History(); };

    // In a replicated cluster.
    std::shared_ptr<const Roster> roster;
    std::function<std::optional<Tenure>(PartitionId)> tenure;
  };

  struct Granted {
    std::shared_ptr<const ClientInfo> client;
  };
  struct Ended {
    std::shared_ptr<const ClientInfo> client;
    LeaseEnd reason = LeaseEnd::kClosed;
  };
  struct TurnedAway {
    std::string holder;
    Error why;
  };
  struct Admitted {
    ReceivedPtr incoming;
  };
  struct Settled {  // no request of this origin up to `request` is still to come
    Incarnation origin = 0;
    RequestId request = 0;
  };
  struct Abandoned {
    ReceivedPtr incoming;
  };
  struct Released {
    std::shared_ptr<void> kept;
  };
  struct Held {  // call resume() when the future is complete
    LeaseId lease = 0;
    Future<> until;
  };
  using Event = std::variant<Granted, Ended, TurnedAway, Admitted, Settled, Abandoned, Released, Held>;

  struct Effects {
    std::vector<std::pair<Route, Message>> sends;
    RecycledDeque<Event> events;  // in the order in which they happened
  };

  struct LeaseInfo {
    std::shared_ptr<const ClientInfo> client;
    Time expires;
    Route route;
  };

  // Over all the leases.
  struct Totals {
    std::size_t regions = 0;         // mapped now
    std::uint64_t shared_bytes = 0;  // of payloads that went through shared memory
    std::uint64_t repeated_requests = 0;
  };

  Responder(Config config, BufferPool& pool);
  Responder(const Responder&) = delete;
  Responder& operator=(const Responder&) = delete;
  ~Responder();

  // `key` is the one that the connection was made with.
  void on_message(const Route& route, const Message& message, Time now, Effects& out, const KeyId& key = {});
  void on_tick(Time now, Effects& out);
  Time next_tick() const { return leases_.empty() ? kNever : next_tick_; }

  // Does nothing if the request was abandoned. The payload's tensors must never change. `kept` lives until
  // the client forgets the request, or its lease ends.
  void answer(LeaseId lease, Reply reply, Payload payload, std::shared_ptr<void> kept, Effects& out);

  void resume(LeaseId lease, Effects& out);

  // As ReplyQueue's, for every lease. Those replies wait for their clients, so nothing can be sent now.
  void break_off(const std::function<bool(const Payload&)>& is_doomed, const Error& why);
  void end(LeaseId lease, LeaseEnd reason, Effects& out);

  // Leaves an admitted request unanswered, for the next incarnation to run.
  void defer(const ReceivedRequest& incoming, Effects& out);
  bool has_deferred(LeaseId lease) const;

  // Defers the parked requests, ends every lease, and grants none from now on.
  void say_goodbye(Effects& out);

  // Whether any request that uses what a checkpoint holds is neither answered nor parked.
  bool is_state_in_use() const;

  std::vector<LeaseInfo> leases() const;
  bool has_lease(Incarnation origin) const { return first_lease_of(origin) != nullptr; }
  std::size_t lease_count() const { return leases_.size(); }
  std::size_t regions() const { return totals_.regions; }
  std::uint64_t shared_bytes() const { return totals_.shared_bytes; }
  std::uint64_t repeated_requests() const { return totals_.repeated_requests; }

  // Whether every request is answered or parked, and every reply acknowledged: until then, closing the link
  // could lose one.
  bool all_delivered() const;

 private:
  struct Lease {
    std::unique_ptr<ServedLease> served;
    Time expires;
  };
  using Term = std::tuple<Incarnation, std::uint64_t, std::optional<PartitionId>>;
  struct Sender {
    const Route& route;
    const KeyId& key;
  };

  void on_hello(Sender from, const Hello& hello, Time now, Effects& out);
  bool introduce_head(const Hello& hello, Welcome& welcome) const;
  std::optional<Error> objection_to(const Hello& hello, const KeyId& key) const;
  ServedLease* find(LeaseId lease) const;
  const ServedLease* first_lease_of(Incarnation origin) const;
  ServedLease* renew(Sender from, LeaseId id, Time now, Effects& out);
  void refuse(const Route& route, LeaseId lease, Duration uptime, Effects& out) const;

  Config config_;
  BufferPool& pool_;
  Totals totals_;
  absl::btree_map<LeaseId, Lease> leases_;
  absl::btree_map<Term, LeaseId> by_term_;
  Time next_tick_ = kNever;
  Duration tick_period_ = kForever;
  bool said_goodbye_ = false;
  absl::btree_map<LeaseId, Farewell> farewells_;
};

}  // namespace tensorhold
