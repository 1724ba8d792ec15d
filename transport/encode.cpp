#include <capnp/message.h>
#include <capnp/serialize.h>

#include <array>

#include "core/fail.h"
#include "core/overloaded.h"
#include "transport/codec.h"
#include "wire.capnp.h"

namespace tensorhold {
namespace {

capnp::Text::Reader text(const std::string& string) { return {string.c_str(), string.size()}; }

template <class T>
kj::ArrayPtr<const T> array(const std::vector<T>& numbers) {
  return {numbers.data(), numbers.size()};
}

template <class Enum>
std::uint8_t byte(Enum value) {
  return static_cast<std::uint8_t>(value);
}

std::uint16_t gpu(Device device) { return device.is_host() ? 0 : device.index + 1; }

template <class Items>
unsigned count(const Items& items) {
  return static_cast<unsigned>(items.size());
}

template <class Builder, class Items, class F>
void fill(Builder list, const Items& items, F write_item) {
  unsigned index = 0;
  for (const auto& item : items) write_item(list[index++], item);
}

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

void write(wire::ObjectId::Builder to, const ObjectId& id) {
  to.setOrigin(id.origin);
  to.setRequest(id.request);
}

void write(wire::Ref::Builder to, const WireRef& ref) {
  to.setOwner(ref.owner);
  write(to.initObject(), ref.object);
  to.setIncarnation(ref.incarnation);
  to.setFork(ref.fork);
}

void write_node(wire::Node::Builder to, const Node& from) {
  using Kind = node::Container::Kind;
  std::visit(Overloaded{
                 [&](std::monostate) { to.setNone(); },
                 [&](bool value) { to.setBool(value); },
                 [&](std::int64_t value) { to.setInt(value); },
                 [&](double value) { to.setFloat(value); },
                 [&](const std::string& value) { to.setText(text(value)); },
                 [&](const node::Blob& blob) {
                   blob.is_text ? to.setLongText(blob.bytes) : to.setBytes(blob.bytes);
                 },
                 [&](const node::Array& tensor) {
                   auto group = to.initTensor();
                   group.setDtype(byte(tensor.dtype));
                   group.setShape(array(tensor.shape));
                 },
                 [&](const WireRef& ref) { write(to.initRef(), ref); },
                 [&](const node::Container& container) {
                   if (container.kind == Kind::kList) to.setList(container.size);
                   if (container.kind == Kind::kTuple) to.setTuple(container.size);
                   if (container.kind == Kind::kDict) to.setDict(container.size);
                 },
             },
             from);
}

void write(wire::SetId::Builder to, const ObjectKey& set) {
  to.setName(text(set.name));
  to.setGeneration(set.generation);
  to.setIncarnation(set.incarnation);
}

void write_setting(wire::Setting::Builder to, const Optimizer::Settings::value_type& setting) {
  to.setName(text(setting.first));
  to.setValue(setting.second);
}

void write(wire::SetSpec::Consistency::Builder to, const Consistency& consistency) {
  if (const auto* bounded = std::get_if<Bounded>(&consistency)) to.setBounded(bounded->staleness);
  if (const auto* sync = std::get_if<Sync>(&consistency)) {
    auto body = to.initSync();
    body.setWorkers(sync->workers);
    body.setMinWorkers(sync->min_workers.value_or(0));
    body.setGrace(sync->grace.value_or(kForever).count());
  }
}

void write(wire::SetSpec::Table::Builder to, const TableSpec& table) {
  to.setDim(table.dim);
  to.setAdmitAfter(table.admit_after);
  to.setTtl(table.ttl.value_or(kForever).count());
  to.setMaxRows(table.max_rows.value_or(0));
  to.setSalt(table.salt);
  std::visit(Overloaded{
                 [&](Zeros) { to.setZeros(); },
                 [&](const Constant& constant) { to.setConstant(constant.value); },
                 [&](const Normal& normal) {
                   to.setNormal(normal.std);
                   to.setSeed(normal.seed);
                 },
                 [&](const Uniform& uniform) {
                   auto range = to.initUniform();
                   range.setLow(uniform.low);
                   range.setHigh(uniform.high);
                   to.setSeed(uniform.seed);
                 },
             },
             table.init);
}

void write(wire::SetSpec::Builder to, const SetSpec& spec) {
  fill(to.initKeys(count(spec.keys)), spec.keys, [](auto item, const SetSpec::Key& key) {
    item.setName(text(key.name));
    item.setShape(array(key.shape));
    item.setDtype(byte(key.dtype));
    item.setTrainable(key.trainable);
    item.setDecay(key.decay);
  });
  fill(to.initSlices(count(spec.slices)), spec.slices, [](auto item, const SetSpec::Slice& slice) {
    item.setKey(slice.key);
    item.setOwner(slice.owner);
    item.setFirst(slice.first);
    item.setCount(slice.count);
  });
  write(to.getConsistency(), spec.consistency);
  to.setGpu(gpu(spec.device));
  fill(to.initFirstSettings(count(spec.first_settings)), spec.first_settings, write_setting);
  fill(to.initMetadata(count(spec.metadata)), spec.metadata, [](auto item, const auto& remark) {
    item.setKey(text(remark.first));
    item.setValue(text(remark.second));
  });
  if (spec.table) write(to.initTable(), *spec.table);
  if (!spec.optimizer) return;
  auto optimizer = to.initOptimizer();
  optimizer.setKind(byte(spec.optimizer->kind()));
  fill(optimizer.initSettings(count(spec.optimizer->settings())), spec.optimizer->settings(), write_setting);
}

void write(wire::History::Builder to, const History& history) {
  to.setId(history.id);
  to.setStart(text(history.start));
}

void write_place(wire::Place::Builder to, const Place& place) {
  to.setRegion(place.region);
  to.setOffset(place.offset);
  to.setBytes(place.bytes);
}

void write_piece(wire::Access::Piece::Builder to, const op::SetRequest::Piece& piece) {
  to.setSlice(piece.slice);
  to.setDtype(byte(piece.dtype));
}

struct OperationWriter {
  void operator()(const op::Unreadable&) { to.setUnset(); }

  void operator()(const op::Fetch& fetch) {
    write(fetch.type_only ? to.initFetchType() : to.initFetch(), fetch.ref);
  }
  void operator()(const op::Drop& drop) { to.setDrop(array(drop.forks)); }
  void operator()(const op::Lookup& lookup) { to.setLookup(text(lookup.name)); }
  void operator()(const op::Unname& unname) { to.setUnname(text(unname.name)); }
  void operator()(const op::ListGenerations& survey) {
    auto body = to.initSurvey();
    body.setName(text(survey.name));
    body.setHomeHistory(survey.home_history);
  }
  void operator()(const op::Remove& remove) { write(to.initRemove(), remove.set); }
  void operator()(const op::CountRejectedPush& reject) { to.setReject(byte(reject.reason)); }
  void operator()(const op::Revoke& revoke) { to.setRevoke(text(revoke.holder)); }
  void operator()(const op::Record& record) { to.setRecord(record.span.count()); }
  void operator()(const op::Leave& leave) { write(to.initLeave(), leave.set); }

  void operator()(const op::Put& put) {
    auto body = to.initPut();
    fill(body.initValue(count(put.value)), put.value, write_node);
    body.setGpu(gpu(put.device));
  }
  void operator()(const op::Fork& fork) {
    auto body = to.initFork();
    write(body.initRef(), fork.ref);
    body.setName(text(fork.name));
  }
  void operator()(const op::Call& call) {
    auto body = to.initCall();
    body.setFunction(text(call.function));
    if (call.target) write(body.initTarget(), *call.target);
    fill(body.initArguments(count(call.arguments)), call.arguments, write_node);
    body.setKeepResult(call.keep_result);
  }
  void operator()(const op::Share& share) {
    auto body = to.initShare();
    write(body.initRef(), share.ref);
    body.setTtl(share.ttl.count());
    body.setUses(share.uses);
  }
  void operator()(const op::Adopt& adopt) {
    auto body = to.initAdopt();
    body.setTicket(adopt.ticket);
    body.setIncarnation(adopt.incarnation);
  }
  void operator()(const op::Bind& bind) {
    auto body = to.initBind();
    body.setName(text(bind.name));
    write(body.initRef(), bind.ref);
  }
  void operator()(const op::Open& open) {
    auto body = to.initOpen();
    body.setName(text(open.name));
    body.setClaim(open.claim);
    body.setTable(open.table);
  }
  void operator()(const op::CreateShard& part) {
    auto body = to.initWrite();
    write(body.initSet(), part.set);
    write(body.initSpec(), part.spec);
    body.setHomeHistory(part.home_history);
  }
  void operator()(const op::Import& step) {
    auto body = to.initImportStep();
    body.setAction(static_cast<wire::Import::Action>(step.action));
    auto object = body.initObject();
    write(object.initSet(), step.set);
    write(object.initSpec(), step.spec);
    object.setHomeHistory(step.home_history);
    body.setSlices(array(step.slices));
    body.setRows(step.rows);
  }
  void operator()(const op::Commit& commit) {
    auto body = to.initCommit();
    write(body.initSet(), commit.set);
    body.setIncarnations(array(commit.incarnations));
  }
  void operator()(const op::SetRequest& access) {
    auto body = to.initAccess();
    write(body.initSet(), access.set);
    body.setAction(static_cast<wire::Access::Action>(access.action));
    fill(body.initWrites(count(access.writes)), access.writes, write_piece);
    fill(body.initReads(count(access.reads)), access.reads, write_piece);
    body.setBasis(access.basis ? *access.basis + 1 : 0);
    fill(body.initGroups(count(access.groups)), access.groups, [](auto item, const KeyGroup& group) {
      item.setKeys(array(group.keys));
      fill(item.initSettings(count(group.settings)), group.settings, write_setting);
    });
  }
  void operator()(const op::Configure& configure) {
    auto body = to.initConfigure();
    write(body.initSet(), configure.set);
    fill(body.initChanges(count(configure.changes)), configure.changes, write_setting);
  }
  void operator()(const op::Inspect& inspect) {
    auto body = to.initInspect();
    body.setTopic(text(inspect.topic));
    fill(body.initArguments(count(inspect.arguments)), inspect.arguments, write_node);
  }
  void operator()(const op::Rows& rows) {
    auto body = to.initRows();
    body.setAction(static_cast<wire::Rows::Action>(rows.action));
    fill(body.initBatches(count(rows.batches)), rows.batches, [](auto item, const op::Rows::Batch& batch) {
      write(item.initTable(), batch.table);
      item.setIds(batch.ids);
      item.setDtype(byte(batch.dtype));
      fill(item.initSettings(count(batch.settings)), batch.settings, write_setting);
    });
  }
  void operator()(const op::Scan& scan) {
    auto body = to.initScan();
    write(body.initTable(), scan.set);
    body.setCursor(scan.cursor);
  }
  void operator()(const op::Publish& publish) {
    auto body = to.initPublish();
    body.setName(text(publish.name));
    write(body.initRef(), publish.ref);
    body.setVersion(publish.version);
    body.setExact(publish.exact);
  }
  void operator()(const op::Latest& latest) {
    auto body = to.initLatest();
    body.setName(text(latest.name));
    body.setLeast(latest.least);
    body.setOtherwise(static_cast<wire::Latest::Otherwise>(latest.otherwise));
  }
  void operator()(const op::Select& select) {
    auto body = to.initSelect();
    write(body.initRef(), select.ref);
    fill(body.initPieces(count(select.pieces)), select.pieces, write_piece);
  }
  void operator()(const op::Checkpoint& checkpoint) {
    auto body = to.initCheckpoint();
    body.setAction(static_cast<wire::Checkpoint::Action>(checkpoint.action));
    body.setTag(text(checkpoint.tag));
    body.setId(checkpoint.id);
    body.setGenerations(array(checkpoint.generations));
    auto names = body.initNames(count(checkpoint.names));
    for (unsigned i = 0; i < names.size(); ++i) names.set(i, text(checkpoint.names[i]));
  }
  void operator()(const op::Dump& dump) { to.setDump(dump.anew); }
  void operator()(const op::Load& load) {
    auto body = to.initLoad();
    body.setRecord(text(load.record));
    fill(body.initPage(count(load.page)), load.page, write_node);
    body.setLast(load.last);
  }
  void operator()(const op::ReadState& state) {
    auto body = to.initReadState();
    write(body.initSet(), state.set);
    body.setDigest(state.digest);
    body.setSection(state.section);
    body.setCursor(state.cursor);
  }
  void operator()(const op::WriteState& state) {
    auto body = to.initWriteState();
    write(body.initSet(), state.set);
    body.setAction(static_cast<wire::WriteState::Action>(state.action));
    body.setLoad(state.load);
    body.setVersion(state.version);
    fill(body.initPage(count(state.page)), state.page, write_node);
  }

  wire::Request::Builder to;
};

void write(wire::Request::Builder to, const Request& request) {
  to.setId(request.id);
  to.setPayloadBytes(request.payload_bytes);
  to.setTraced(request.traced);
  if (!request.file.empty()) to.setFile(text(request.file));
  to.setLine(request.line);
  to.setUnobserved(!request.observed);
  if (!request.lent.empty()) fill(to.initLent(count(request.lent)), request.lent, write_place);
  if (!request.sink.empty()) fill(to.initSink(count(request.sink)), request.sink, write_place);
  std::visit(OperationWriter{to}, request.operation);
}

void write(wire::Reply::Builder to, const Reply& reply) {
  to.setId(reply.id);
  to.setPayloadBytes(reply.payload_bytes);
  to.setHeld(reply.held);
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
  std::visit(Overloaded{
                 [&](result::Done) { to.setDone(); },
                 [&](const Error& error) { write(to.initFailure(), error); },
                 [&](const WireValue& value) { fill(to.initValue(count(value)), value, write_node); },
                 [&](const result::Created& created) {
                   created.failure ? write(to.initCreated(), *created.failure) : to.adoptCreated({});
                 },
                 [&](result::Number number) { to.setNumber(number); },
                 [&](const result::Numbers& numbers) { to.setNumbers(array(numbers)); },
                 [&](const ObjectId& id) { write(to.initAdopted(), id); },
                 [&](const result::Opened& opened) {
                   auto body = to.initOpened();
                   body.setGeneration(opened.generation);
                   write(body.initSpec(), opened.spec);
                   body.setIncarnations(array(opened.incarnations));
                 },
             },
             reply.result);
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
  }
  void operator()(const Welcome& welcome) {
    auto body = to.initWelcome();
    body.setProtocol(welcome.protocol);
    body.setTerm(welcome.term);
    body.setLease(welcome.lease);
    if (welcome.refusal) write(body.initRefusal(), *welcome.refusal);
    body.setIncarnation(welcome.incarnation);
    body.setCluster(welcome.cluster);
    body.setEpoch(welcome.epoch);
    fill(body.initMembers(count(welcome.members)), welcome.members, [](auto item, const Member& member) {
      item.setName(text(member.name));
      item.setAddress(text(member.address));
    });
    body.setMember(welcome.member);
    body.setWindowBytes(welcome.window_bytes);
    body.setWindowPackets(welcome.window_packets);
    body.setMaxPayloadBytes(welcome.max_payload_bytes);
    write(body.initHistory(), welcome.history);
    body.setShareBytes(welcome.share_bytes);
    body.setRendezvous(welcome.rendezvous);
  }
  void operator()(const Data& data) {
    auto body = to.initData();
    body.setLease(data.lease);
    body.setNumber(data.number);
    body.setAck(data.ack);
    body.setRemaining(data.remaining.count());
    if (data.packet->place) write_place(body.initPlace(), *data.packet->place);
    std::visit(Overloaded{
                   [&](const Request& request) { write(body.initRequest(), request); },
                   [&](const Reply& reply) { write(body.initReply(), reply); },
                   [&](const Chunk& chunk) { body.setChunk(chunk.id); },
                   [&](const Forget& forget) { body.setForget(forget.id); },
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
    write(body.initHistory(), refused.history);
    body.setUptime(refused.uptime.count());
    if (!refused.farewell) return;
    auto farewell = body.initFarewell();
    farewell.setAdmitted(refused.farewell->admitted);
    farewell.setDeferred(array(refused.farewell->deferred));
    farewell.setPushed(array(refused.farewell->pushed));
    auto replies = farewell.initAnswered(static_cast<unsigned>(refused.farewell->answered.size()));
    unsigned next = 0;
    for (const auto& [id, result] : refused.farewell->answered) write(replies[next++], Reply{id, result});
  }

  wire::Message::Builder to;
};

}  // namespace

void encode(const Message& message, std::string& header) {
  // Enough for nearly every header; the builder's own first segment would be 8 KiB to allocate and zero.
  std::array<std::uint64_t, 128> scratch{};
  capnp::MallocMessageBuilder builder(
      kj::arrayPtr(reinterpret_cast<capnp::word*>(scratch.data()), scratch.size()));
  std::visit(MessageWriter{builder.initRoot<wire::Message>()}, message);

  header.resize(capnp::computeSerializedSizeInWords(builder) * sizeof(capnp::word));
  kj::ArrayOutputStream stream(kj::arrayPtr(reinterpret_cast<kj::byte*>(header.data()), header.size()));
  capnp::writeMessage(stream, builder);
}

}  // namespace tensorhold
