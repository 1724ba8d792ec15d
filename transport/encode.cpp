#include "core/overloaded.h"
#include "transport/capnp_fields.h"
#include "transport/message.h"
#include "transport/short_form.h"
#include "transport/wire.capnp.h"

namespace tensorhold {
namespace codec {

void write(wire::Failure::Builder to, const Error& error) {
  // Whatever a function throws, its reply must fit in a frame.
  const auto clipped = [](const std::string& string) {
    constexpr std::size_t kHalf = std::size_t{64} << 10;
    if (string.size() <= 2 * kHalf) return string;
    return string.substr(0, kHalf) + " [...] " + string.substr(string.size() - kHalf);
  };
  const Error::Details& details = error.details();
  to.setCode(byte(details.code));
  to.setOutcome(byte(details.outcome));
  to.setMessage(text(clipped(details.message)));
  to.setOwner(text(details.owner));
  to.setType(text(clipped(details.thrown.type)));
  to.setText(text(clipped(details.thrown.text)));
  to.setTraceback(text(clipped(details.thrown.traceback)));
}

namespace {

capnp::Data::Reader as_data(const Body& body) {
  return {reinterpret_cast<const kj::byte*>(body.data()), body.size() * sizeof(Body::value_type)};
}

void write_history(wire::History::Builder to, const History& history) {
  to.setId(history.id);
  to.setStart(text(history.start));
  to.setEntry(history.entry);
  to.setMarksAll(history.marks_all);
  to.setMarked(array(history.marked));
}

void write_place(wire::Place::Builder to, const Place& place) {
  to.setRegion(place.region);
  to.setOffset(place.offset);
  to.setBytes(place.bytes);
}

void write_request(wire::Request::Builder to, const Request& request) {
  to.setId(request.id);
  to.setBody(as_data(request.body));
  to.setPayloadBytes(request.payload_bytes);
  to.setTraced(request.traced);
  if (!request.file.empty()) to.setFile(text(request.file));
  to.setLine(request.line);
  to.setCall(request.call);
  to.setFloor(request.floor);
  to.setResent(request.resent);
  to.setUnobserved(!request.observed);
  if (!request.lent.empty()) fill(to.initLent(count(request.lent)), request.lent, write_place);
  if (!request.sink.empty()) fill(to.initSink(count(request.sink)), request.sink, write_place);
}

void write_reply(wire::Reply::Builder to, const Reply& reply) {
  to.setId(reply.id);
  to.setBody(as_data(reply.body));
  if (reply.failure) write(to.initFailure(), *reply.failure);
  to.setPayloadBytes(reply.payload_bytes);
  to.setHeld(reply.held);
  to.setEntry(reply.entry);
  to.setMovable(reply.movable);
  to.setElapsed(reply.elapsed.count());
  if (!reply.spans.empty()) {
    fill(to.initSpans(count(reply.spans)), reply.spans, [](auto item, const Span& span) {
      item.setProcess(text(span.process));
      item.setName(text(span.name));
      item.setRequest(text(span.request));
      item.setStart(span.start.time_since_epoch().count());
      item.setDuration(span.duration.count());
    });
  }
}

struct MessageWriter {
  void operator()(const Hello& hello) {
    auto body = to.initHello();
    body.setProtocol(hello.protocol);
    body.setCluster(hello.cluster);
    body.setMember(text(hello.member));
    body.setOrigin(hello.origin);
    body.setTerm(hello.term);
    body.setTtl(hello.ttl.count());
    body.setHolder(text(hello.holder));
    body.setHost(text(hello.host));
    body.setPid(hello.pid);
    if (hello.partition) body.setPartition(static_cast<std::int32_t>(*hello.partition));
  }
  void operator()(const Welcome& welcome) {
    auto body = to.initWelcome();
    body.setProtocol(welcome.protocol);
    body.setTerm(welcome.term);
    body.setLease(welcome.lease);
    if (welcome.refusal) write(body.initRefusal(), *welcome.refusal);
    body.setIncarnation(welcome.incarnation);
    body.setCluster(welcome.cluster);
    body.setVersion(welcome.view.version);
    body.setHeads(array(welcome.view.heads));
    body.setDown(array(welcome.view.down));
    fill(body.initMembers(count(welcome.view.members)), welcome.view.members,
         [](auto item, const Member& member) {
           item.setName(text(member.name));
           item.setAddress(text(member.address));
         });
    body.setMember(welcome.member);
    body.setWindowBytes(welcome.window_bytes);
    body.setWindowPackets(welcome.window_packets);
    body.setMaxPayloadBytes(welcome.max_payload_bytes);
    write_history(body.initHistory(), welcome.history);
    body.setShareBytes(welcome.share_bytes);
    body.setRendezvous(welcome.rendezvous);
    body.setKeepsState(welcome.keeps_state);
    if (welcome.partition) body.setPartition(static_cast<std::int32_t>(*welcome.partition));
  }
  void operator()(const Heartbeat& beat) {
    auto body = to.initHeartbeat();
    body.setCluster(beat.cluster);
    body.setFrom(beat.from);
    body.setIncarnation(beat.incarnation);
    body.setHearsYou(beat.hears_you);
    body.setVersion(beat.version);
    body.setMap(text(beat.map));
  }
  void operator()(const Data& data) {
    auto body = to.initData();
    body.setLease(data.lease);
    body.setNumber(data.number);
    body.setAck(data.ack);
    body.setRemaining(data.remaining.count());
    if (data.packet->place) write_place(body.initPlace(), *data.packet->place);
    std::visit(Overloaded{
                   [&](const Request& request) { write_request(body.initRequest(), request); },
                   [&](const Reply& reply) { write_reply(body.initReply(), reply); },
                   [&](const Chunk& chunk) { body.setChunk(chunk.id); },
                   [&](const Forget& forget) {
                     forget.awaits_reply ? body.setCallOff(forget.id) : body.setForget(forget.id);
                   },
                   [&](const Sharing& sharing) {
                     auto notice = body.initSharing();
                     notice.setKind(static_cast<wire::Sharing::Kind>(sharing.kind));
                     notice.setRegion(sharing.region);
                   },
               },
               data.packet->body);
  }
  void operator()(const Ack& ack) {
    auto body = to.initAck();
    body.setLease(ack.lease);
    body.setAck(ack.ack);
  }
  void operator()(const Probe& probe) {
    auto body = to.initProbe();
    body.setLease(probe.lease);
    body.setAck(probe.ack);
    body.setSent(probe.sent);
    body.setToken(probe.token.time_since_epoch().count());
    body.setResend(probe.resend);
    body.setSettled(probe.settled);
  }
  void operator()(const Status& status) {
    auto body = to.initStatus();
    body.setLease(status.lease);
    body.setAck(status.ack);
    body.setSent(status.sent);
    body.setToken(status.token.time_since_epoch().count());
    body.setProbed(status.probed);
  }
  void operator()(const Bye& bye) { to.setBye(bye.lease); }
  void operator()(const Refused& refused) {
    auto body = to.initRefused();
    body.setLease(refused.lease);
    body.setIncarnation(refused.incarnation);
    write_history(body.initHistory(), refused.history);
    body.setUptime(refused.uptime.count());
    if (!refused.farewell) return;
    auto farewell = body.initFarewell();
    farewell.setAdmitted(refused.farewell->admitted);
    farewell.setDeferred(array(refused.farewell->deferred));
  }

  wire::Message::Builder to;
};

bool has_short_form(const Request& request) {
  return !request.traced && !request.resent && request.observed && request.file.empty() &&
         request.line == 0 && request.lent.empty() && request.sink.empty();
}

bool has_short_form(const Reply& reply) {
  return !reply.failure && reply.elapsed == Duration::zero() && reply.spans.empty();
}

// False if the packet needs the long form.
bool write_short(const Data& data, std::string& header) {
  const auto write = [&](ShortForm form, const auto& packet) {
    form.body_words = static_cast<std::uint16_t>(packet.body.size());
    if (data.packet->place || !has_short_form(packet) || form.body_words != packet.body.size()) return false;
    form.lease = data.lease;
    form.number = data.number;
    form.ack = data.ack;
    form.remaining = data.remaining.count();
    form.id = packet.id;
    form.payload_bytes = packet.payload_bytes;
    header.assign(reinterpret_cast<const char*>(&form), sizeof form);
    header.append(reinterpret_cast<const char*>(packet.body.data()), std::span(packet.body).size_bytes());
    return true;
  };
  if (const auto* request = std::get_if<Request>(&data.packet->body)) {
    return write({.kind = ShortForm::Kind::kRequest, .call = request->call, .floor = request->floor},
                 *request);
  }
  const auto* reply = std::get_if<Reply>(&data.packet->body);
  return reply != nullptr && write({.kind = ShortForm::Kind::kReply,
                                    .held = reply->held,
                                    .movable = reply->movable,
                                    .call = reply->entry},
                                   *reply);
}

}  // namespace
}  // namespace codec

void encode(const Message& message, std::string& header) {
  const auto* data = std::get_if<Data>(&message);
  if (data != nullptr && codec::write_short(*data, header)) return;
  codec::serialize<wire::Message>(
      header, [&](wire::Message::Builder to) { std::visit(codec::MessageWriter{to}, message); });
}

}  // namespace tensorhold
