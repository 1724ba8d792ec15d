// An owner's side of the protocol: it grants and ends leases, admits requests, and delivers replies.
#pragma once

#include <absl/container/btree_map.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "transport/link/link.h"
#include "transport/serving/received_request.h"
#include "transport/serving/region_importer.h"
#include "transport/serving/reply_queue.h"
#include "transport/session/reliable_stream.h"

namespace tensorhold {

enum class LeaseEnd : std::uint8_t { kExpired, kRevoked, kClosed, kGoodbye };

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

    std::function<bool(const KeyId&)> knows;  // whether a key may take a lease; default: any
    RegionImporter::Claim claim;
    Time started;
    Farewells farewells;  // of the incarnation before, if it stopped cleanly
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
    std::deque<Event> events;  // in the order in which they happened
  };

  struct LeaseInfo {
    std::shared_ptr<const ClientInfo> client;
    Time expires;
  };

  Responder(Config config, BufferPool& pool) : config_(std::move(config)), pool_(pool) {}

  // `key` is the one that the connection was made with.
  void on_message(const Route& route, const Message& message, Time now, Effects& out, const KeyId& key = {});
  void on_tick(Time now, Effects& out);
  Time next_tick() const { return leases_.empty() ? kNever : next_tick_; }

  // Does nothing if the request was abandoned. The payload's tensors must never change. `kept` lives until
  // the client forgets the request, or its lease ends.
  void answer(LeaseId lease, Reply reply, Payload payload, std::shared_ptr<void> kept, Effects& out);

  void resume(LeaseId lease, Effects& out);
  void end(LeaseId lease, LeaseEnd reason, Effects& out);

  // Leaves an admitted request unanswered, for the next incarnation to run.
  void defer(const ReceivedRequest& incoming, Effects& out);
  bool has_deferred(LeaseId lease) const;

  // Defers the parked requests, ends every lease, and grants none from now on.
  const Farewells& say_goodbye(Time now, Effects& out);

  // Whether any request that uses what a checkpoint holds is neither answered nor parked.
  bool is_state_in_use() const;

  std::vector<LeaseInfo> leases() const;
  std::size_t lease_count() const { return leases_.size(); }
  std::size_t regions() const { return regions_; }
  std::uint64_t shared_bytes() const { return shared_bytes_; }  // of payloads, so far
  std::uint64_t repeated_requests() const { return repeated_requests_; }

  // Whether every request is answered or parked, and every reply acknowledged: until then, closing the socket
  // could lose one.
  bool all_delivered() const;

 private:
  struct Upload {
    ReceivedPtr incoming;
    Arrival arrival;
  };
  struct Lease {
    std::shared_ptr<const ClientInfo> client;
    ReliableStream stream;
    ReplyQueue replies;
    Route route;
    Time expires;
    RegionImporter importer;
    RequestId last_request = 0;
    Farewell farewell;               // so far
    std::uint64_t active_bytes = 0;  // what `active` counts for
    std::optional<Upload> upload;
    absl::btree_map<RequestId, ReceivedPtr> active;
    absl::btree_map<RequestId, std::shared_ptr<void>> kept;
  };

  struct Sender {
    const Route& route;
    const KeyId& key;
  };

  void on_hello(Sender from, const Hello& hello, Time now, Effects& out);
  std::optional<Error> objection_to(const Hello& hello, const KeyId& key) const;
  Lease* renew(Sender from, LeaseId id, Time now, Effects& out);
  void refuse(const Route& route, LeaseId lease, Duration uptime, Effects& out) const;
  void require_room(const Lease& lease, std::uint64_t payload_bytes) const;
  static ReceivedPtr retire(Lease& lease, RequestId id);
  void on_probe(Lease& lease, const Probe& probe, Effects& out);
  void on_data(Lease& lease, const Data& data, Time now, Effects& out);
  void on_request(Lease& lease, const Data& data, Time now, Effects& out);
  void on_chunk(Lease& lease, const Packet& packet, Effects& out);
  void on_notice(Lease& lease, const Sharing& notice);
  void borrow(Lease& lease, ReceivedRequest& incoming);
  static void on_forget(Lease& lease, RequestId id, Effects& out);
  void admit(Lease& lease, ReceivedPtr incoming, Effects& out) const;
  void advance(Lease& lease, Effects& out);

  Config config_;
  BufferPool& pool_;
  absl::btree_map<LeaseId, std::unique_ptr<Lease>> leases_;
  absl::btree_map<std::pair<Incarnation, std::uint64_t>, LeaseId> by_term_;
  Time next_tick_ = kNever;
  Duration tick_period_ = kForever;
  std::uint64_t repeated_requests_ = 0;
  std::size_t regions_ = 0;
  std::uint64_t shared_bytes_ = 0;
  bool said_goodbye_ = false;
};

}  // namespace tensorhold
