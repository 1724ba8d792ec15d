// The messages between a client and an owner, as plain structs. wire.capnp documents each of them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/recycling.h"
#include "tensorhold/cluster.h"
#include "tensorhold/error.h"
#include "tensorhold/observe.h"
#include "transport/bounds.h"
#include "transport/ids.h"
#include "transport/payload/payload.h"
#include "transport/roster.h"

namespace tensorhold {

// What a request asks or a reply says, encoded by the layer above. The transport never looks inside.
using Body = RecycledVector<std::uint64_t>;

using RegionId = std::uint64_t;

struct Place {
  static constexpr RegionId kSink = 0;

  RegionId region = kSink;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

struct Sharing {
  enum class Kind : std::uint8_t { kRing, kArrays, kDetach, kAttached, kRefused };

  Kind kind = Kind::kRing;
  RegionId region = 0;
};

struct Request {
  RequestId id = 0;
  Body body;
  std::uint64_t payload_bytes = 0;
  bool traced = false;
  std::string file;
  std::uint32_t line = 0;
  bool observed = true;
  std::vector<Place> lent;
  std::vector<Place> sink;
  RequestId call = 0;
  RequestId floor = 0;
  bool resent = false;
};

struct Reply {
  RequestId id = 0;
  Body body;
  std::optional<Error> failure;  // in place of the body
  std::uint64_t payload_bytes = 0;
  bool held = false;
  bool movable = false;
  std::uint64_t entry = 0;
  Duration elapsed{};
  std::vector<Span> spans;  // on a clock that starts at the request's arrival
};

struct Chunk {
  RequestId id = 0;
};

struct Forget {
  RequestId id = 0;
  bool awaits_reply = false;
};

// The unit of delivery. Constant once it has been sent, since it may be sent again.
struct Packet {
  std::uint64_t chunk_bytes() const { return place ? place->bytes : data.bytes.size(); }

  std::variant<Chunk, Forget, Request, Reply, Sharing> body;
  Buffer data;
  std::optional<Place> place;  // instead of `data`
};

struct Hello {
  std::uint32_t protocol = kProtocolVersion;
  std::uint64_t cluster = 0;
  std::string member;
  Incarnation origin = 0;
  std::uint64_t term = 0;
  Duration ttl{};
  std::string holder;
  std::string host;
  std::uint32_t pid = 0;
  std::optional<PartitionId> partition;
};

struct History {
  HistoryId id = 0;
  std::string start;
  std::uint64_t entry = 0;
  bool marks_all = false;
  std::vector<std::uint64_t> marked;  // sorted
};

struct Farewell {
  RequestId admitted = 0;
  std::vector<RequestId> deferred;  // sorted
};

struct Welcome {
  std::uint32_t protocol = kProtocolVersion;
  std::uint64_t term = 0;
  LeaseId lease = 0;
  std::optional<Error> refusal;
  Incarnation incarnation = 0;
  std::uint64_t cluster = 0;
  View view;
  MemberIndex member = 0;
  std::uint64_t window_bytes = 0;
  std::uint32_t window_packets = 0;
  std::uint64_t max_payload_bytes = 0;
  History history;
  std::uint64_t share_bytes = 0;
  std::uint64_t rendezvous = 0;
  std::optional<PartitionId> partition;
  bool keeps_state = false;
};

struct Data {
  LeaseId lease = 0;
  std::uint64_t number = 0;
  std::uint64_t ack = 0;
  Duration remaining{};
  std::shared_ptr<const Packet> packet;
};

struct Ack {
  LeaseId lease = 0;
  std::uint64_t ack = 0;
};

struct Probe {
  LeaseId lease = 0;
  std::uint64_t ack = 0;
  std::uint64_t sent = 0;
  Time token;
  bool resend = false;
  RequestId settled = 0;
};

struct Status {
  LeaseId lease = 0;
  std::uint64_t ack = 0;
  std::uint64_t sent = 0;
  Time token;
  std::uint64_t probed = 0;
};

struct Bye {
  LeaseId lease = 0;
};

struct Refused {
  LeaseId lease = 0;
  Incarnation incarnation = 0;
  History history;
  Duration uptime{};
  std::optional<Farewell> farewell;
};

struct Heartbeat {
  std::uint64_t cluster = 0;
  MemberIndex from = 0;
  Incarnation incarnation = 0;
  bool hears_you = false;
  std::uint64_t version = 0;
  std::string map;
};

using Message = std::variant<Hello, Welcome, Data, Ack, Probe, Status, Bye, Refused, Heartbeat>;

// A message as the header of a frame, and back. The bodies of requests and replies pass through unread.
//
// encode() overwrites `header`. A packet's data is not part of it.
void encode(const Message& message, std::string& header);

// Takes any bytes, at any alignment, and gives nothing for those that are not a message. Enumerations
// in the result are in range; all else is for its users to check. A packet refers to `data`.
std::optional<Message> decode(std::span<const std::byte> header, Buffer data);

// How either side refuses a peer of another version. `owner` speaks the version `spoken`.
Error other_protocol(const std::string& owner, std::uint32_t spoken, std::uint32_t wanted);

// As --members spells it.
std::string to_string(const std::vector<Member>& members);

}  // namespace tensorhold
