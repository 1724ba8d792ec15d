// One lease as its owner sees it: the requests that arrive under it, and the replies that leave.
#pragma once

#include <absl/container/btree_map.h>

#include <memory>
#include <optional>

#include "core/recycling.h"
#include "transport/payload/arrival.h"
#include "transport/serving/received_request.h"
#include "transport/serving/region_importer.h"
#include "transport/serving/reply_queue.h"
#include "transport/serving/responder.h"
#include "transport/session/reliable_stream.h"

namespace tensorhold {

// A request is admitted once, when its payload is whole or it is refused. It is then active until it is
// answered, forgotten or deferred. Whether the lease lives is for the Responder to decide.
class ServedLease {
 public:
  using Effects = Responder::Effects;

  // The references are the responder's.
  ServedLease(std::shared_ptr<const ClientInfo> client, const Responder::Config& config,
              const FlowLimits& limits, Responder::Totals& totals, BufferPool& pool);
  ServedLease(const ServedLease&) = delete;
  ServedLease& operator=(const ServedLease&) = delete;

  const std::shared_ptr<const ClientInfo>& client() const { return client_; }

  // The connection that the client used last, which is where replies go.
  const Route& route() const { return route_; }
  void set_route(const Route& route) { route_ = route; }

  void on_data(const Data& data, Time now, Effects& out);
  void on_ack(const Ack& ack, Effects& out);
  void on_probe(const Probe& probe, Effects& out);

  ReplyQueue& replies() { return replies_; }

  // Sends replies while the window has room.
  void advance(Effects& out);

  // As the Responder's calls of these names.
  void answer(Reply&& reply, Payload&& payload, std::shared_ptr<void> kept, Effects& out);
  void defer(const ReceivedRequest& incoming, Effects& out);
  bool has_deferred() const { return !farewell_.deferred.empty(); }
  bool is_state_in_use() const;
  bool all_delivered() const;

  // Defers the parked requests, and says which requests did not run. Only end() may follow.
  Farewell take_farewell(Effects& out);

  // Abandons the active requests, and releases all that was kept.
  void end(LeaseEnd reason, Effects& out);

 private:
  struct Upload {
    ReceivedPtr incoming;
    Arrival arrival;
  };

  bool is_full_for(const Packet& packet) const;
  void on_request(const Data& data, Time now, Effects& out);
  void on_chunk(const Packet& packet, Effects& out);
  void on_call_off(RequestId id, Effects& out);
  void on_forget(RequestId id, Effects& out);
  void on_notice(const Sharing& notice);
  void require_room(std::uint64_t payload_bytes) const;
  void map_shared_memory(ReceivedRequest& incoming);
  void admit(ReceivedPtr incoming, Effects& out);
  ReceivedPtr retire(RequestId id);

  const std::shared_ptr<const ClientInfo> client_;
  const Responder::Config& config_;
  const FlowLimits limits_;
  Responder::Totals& totals_;
  BufferPool& pool_;

  Route route_;
  ReliableStream stream_;
  ReplyQueue replies_;
  RegionImporter importer_;

  RequestId last_request_ = 0;
  std::optional<Upload> upload_;  // of the last request
  RecycledMap<RequestId, ReceivedPtr, absl::btree_map> active_;
  std::uint64_t active_bytes_ = 0;                          // what the active requests count for
  absl::btree_map<RequestId, std::shared_ptr<void>> kept_;  // for held replies
  Farewell farewell_;                                       // so far
};

}  // namespace tensorhold
