#include <algorithm>
#include <array>
#include <cstring>

#include "core/recycling.h"
#include "core/text.h"
#include "transport/capnp_fields.h"
#include "transport/message.h"
#include "transport/short_form.h"
#include "transport/wire.capnp.h"

namespace tensorhold {
namespace codec {

Error read(wire::Failure::Reader from) {
  return Error(
      Error::Details{.code = enumerator(from.getCode(), Code::kClosed),
                     .message = text(from.getMessage()),
                     .owner = text(from.getOwner()),
                     .outcome = enumerator(from.getOutcome(), Outcome::kPartial),
                     .thrown = {text(from.getType()), text(from.getText()), text(from.getTraceback())}});
}

namespace {

// Long enough for any trace, and short enough that sums of them cannot overflow.
Duration span_time(std::int64_t nanoseconds) {
  constexpr Duration kYear = std::chrono::hours(24 * 365);
  return std::clamp(Duration(nanoseconds), -kYear, kYear);
}

Place read_place(wire::Place::Reader from) { return {from.getRegion(), from.getOffset(), from.getBytes()}; }

// Bytes beyond the last whole word are no part of a body.
template <class Bytes>
Body read_body(Bytes from) {
  Body body(from.size() / sizeof(Body::value_type));
  if (!body.empty()) std::memcpy(body.data(), &from[0], body.size() * sizeof(Body::value_type));
  return body;
}

// A request that makes no sense must still take its number: dropping it would stall everything behind it.
Request read(wire::Request::Reader from) {
  Request request{from.getId(),         read_body(from.getBody()), from.getPayloadBytes(),
                  from.getTraced(),     text(from.getFile()),      from.getLine(),
                  !from.getUnobserved()};
  request.call = from.getCall();
  request.floor = from.getFloor();
  request.resent = from.getResent();
  try {
    request.lent = each(from.getLent(), read_place);
    request.sink = each(from.getSink(), read_place);
  } catch (const Error&) {
    request.body.clear();  // which no owner can read
  }
  return request;
}

Reply read(wire::Reply::Reader from) {
  Reply reply{.id = from.getId(),
              .body = read_body(from.getBody()),
              .payload_bytes = from.getPayloadBytes(),
              .held = from.getHeld(),
              .movable = from.getMovable(),
              .entry = from.getEntry(),
              .elapsed = Duration(from.getElapsed())};
  reply.spans = each(from.getSpans(), [](auto span) {
    return Span{text(span.getProcess()), text(span.getName()), text(span.getRequest()),
                Time(span_time(span.getStart())), span_time(span.getDuration())};
  });
  try {
    if (from.hasFailure()) reply.failure = codec::read(from.getFailure());
  } catch (const Error& strange) {
    reply.failure = conflict("cannot read the owner's reply: {}", strange.what()).at("", Outcome::kUnknown);
  }
  return reply;
}

Data read(wire::Segment::Reader from, Buffer data) {
  auto packet = make_recycled<Packet>();
  packet->data = std::move(data);
  if (from.isRequest()) packet->body = read(from.getRequest());
  if (from.isReply()) packet->body = read(from.getReply());
  if (from.hasPlace()) packet->place = read_place(from.getPlace());
  if (from.isSharing()) {
    packet->body = Sharing{enumerator(from.getSharing().getKind(), Sharing::Kind::kRefused),
                           from.getSharing().getRegion()};
  }
  if (from.isForget()) packet->body = Forget{from.getForget()};
  if (from.isCallOff()) packet->body = Forget{from.getCallOff(), true};
  if (from.isChunk()) packet->body = Chunk{from.getChunk()};  // any other kind is a chunk of no request
  return {from.getLease(), from.getNumber(), from.getAck(), Duration(from.getRemaining()), std::move(packet)};
}

// Nothing unless it is a whole message in the short form.
std::optional<Data> read_short(std::span<const std::byte> header, Buffer& data) {
  ShortForm form{};
  if (header.size() < sizeof form) return std::nullopt;
  std::memcpy(&form, header.data(), sizeof form);
  if (form.kind != ShortForm::Kind::kRequest && form.kind != ShortForm::Kind::kReply) return std::nullopt;
  if (header.size() != sizeof form + form.body_words * sizeof(Body::value_type)) return std::nullopt;

  auto packet = make_recycled<Packet>();
  packet->data = std::move(data);
  const auto fill = [&](auto& fields) -> auto& {
    fields.id = form.id;
    fields.body = read_body(header.subspan(sizeof form));
    fields.payload_bytes = form.payload_bytes;
    return fields;
  };
  if (form.kind == ShortForm::Kind::kRequest) {
    Request& request = fill(packet->body.emplace<Request>());
    request.call = form.call;
    request.floor = form.floor;
  } else {
    Reply& reply = fill(packet->body.emplace<Reply>());
    reply.held = form.held != 0;
    reply.movable = form.movable != 0;
    reply.entry = form.call;
  }
  return Data{form.lease, form.number, form.ack, Duration(form.remaining), std::move(packet)};
}

std::optional<PartitionId> partition_from(std::int32_t number) {
  return number >= 0 ? std::optional(static_cast<PartitionId>(number)) : std::nullopt;
}

Heartbeat read(wire::Heartbeat::Reader from) {
  return {from.getCluster(),  from.getFrom(),    from.getIncarnation(),
          from.getHearsYou(), from.getVersion(), text(from.getMap())};
}

Hello read(wire::Hello::Reader from) {
  return {from.getProtocol(),     from.getCluster(),
          text(from.getMember()), from.getOrigin(),
          from.getTerm(),         Duration(from.getTtl()),
          text(from.getHolder()), text(from.getHost()),
          from.getPid(),          partition_from(from.getPartition())};
}

History read(wire::History::Reader from) {
  return {from.getId(), text(from.getStart()), from.getEntry(), from.getMarksAll(),
          numbers(from.getMarked())};
}

Refused read(wire::Refused::Reader from) {
  Refused refused{from.getLease(), from.getIncarnation(), read(from.getHistory()),
                  span_time(from.getUptime())};
  if (from.hasFarewell()) {
    const auto said = from.getFarewell();
    refused.farewell = {said.getAdmitted(), numbers(said.getDeferred())};
  }
  return refused;
}

// Whatever an owner of another version grants or refuses, the client takes no lease from it.
Welcome read_foreign_welcome(wire::Welcome::Reader from) {
  const bool is_named = from.getMember() < from.getMembers().size();
  const std::string name = is_named ? text(from.getMembers()[from.getMember()].getName()) : "the owner";
  return {.protocol = from.getProtocol(),
          .term = from.getTerm(),
          .refusal = other_protocol(name, from.getProtocol(), kProtocolVersion)};
}

Welcome read(wire::Welcome::Reader from) {
  const auto member = [](auto item) { return Member{text(item.getName()), text(item.getAddress())}; };
  if (from.getProtocol() != kProtocolVersion) return read_foreign_welcome(from);
  return {.protocol = from.getProtocol(),
          .term = from.getTerm(),
          .lease = from.getLease(),
          .refusal = from.hasRefusal() ? std::optional(codec::read(from.getRefusal())) : std::nullopt,
          .incarnation = from.getIncarnation(),
          .cluster = from.getCluster(),
          .view = {from.getVersion(), each(from.getMembers(), member), numbers(from.getDown()),
                   numbers(from.getHeads())},
          .member = from.getMember(),
          .window_bytes = from.getWindowBytes(),
          .window_packets = from.getWindowPackets(),
          .max_payload_bytes = from.getMaxPayloadBytes(),
          .history = read(from.getHistory()),
          .share_bytes = from.getShareBytes(),
          .rendezvous = from.getRendezvous(),
          .partition = partition_from(from.getPartition()),
          .keeps_state = from.getKeepsState()};
}

Probe read(wire::Probe::Reader from) {
  return {from.getLease(),  from.getAck(),    from.getSent(), Time(Duration(from.getToken())),
          from.getResend(), from.getSettled()};
}

Status read(wire::Status::Reader from) {
  return {from.getLease(), from.getAck(), from.getSent(), Time(Duration(from.getToken())), from.getProbed()};
}

std::optional<Message> read_message(wire::Message::Reader from, Buffer data) {
  switch (from.which()) {
    case wire::Message::HELLO:
      return read(from.getHello());
    case wire::Message::WELCOME:
      return read(from.getWelcome());
    case wire::Message::DATA:
      return read(from.getData(), std::move(data));
    case wire::Message::ACK:
      return Ack{from.getAck().getLease(), from.getAck().getAck()};
    case wire::Message::PROBE:
      return read(from.getProbe());
    case wire::Message::STATUS:
      return read(from.getStatus());
    case wire::Message::BYE:
      return Bye{from.getBye()};
    case wire::Message::REFUSED:
      return read(from.getRefused());
    case wire::Message::HEARTBEAT:
      return read(from.getHeartbeat());
    default:
      return std::nullopt;
  }
}

}  // namespace
}  // namespace codec

Error other_protocol(const std::string& owner, std::uint32_t spoken, std::uint32_t wanted) {
  return conflict("{} speaks protocol {}, not {}; run the same release of Tensorhold on both sides",
                  printable(owner), spoken, wanted);
}

std::optional<Message> decode(std::span<const std::byte> header, Buffer data) {
  const std::size_t words = header.size() / sizeof(capnp::word);
  if (words == 0 || header.size() % sizeof(capnp::word) != 0 || header.size() > kMaxFrameBytes) {
    return std::nullopt;
  }
  if (std::optional<Data> brief = codec::read_short(header, data)) return *std::move(brief);

  std::array<std::uint64_t, 128> on_stack;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::vector<std::uint64_t> on_heap(words > on_stack.size() ? words : 0);
  std::uint64_t* const aligned = on_heap.empty() ? on_stack.data() : on_heap.data();
  std::memcpy(aligned, header.data(), header.size());
  try {
    return codec::parse<wire::Message>({aligned, words}, [&data](wire::Message::Reader from) {
      return codec::read_message(from, std::move(data));
    });
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace tensorhold
