// Cap'n Proto checks lazily, and in optimised builds not at all whether a union holds what is asked of
// it. So everything is read here, once, under a switch, and no reader leaves this file.
#include <capnp/serialize.h>

#include <array>
#include <cstring>

#include "core/fail.h"
#include "transport/codec.h"
#include "wire.capnp.h"

namespace tensorhold {
namespace {

std::string text(capnp::Text::Reader from) { return {from.begin(), from.size()}; }

template <class Enum>
Enum enumerator(unsigned number, Enum last) {
  if (number > static_cast<unsigned>(last)) {
    throw invalid_argument("{} is no known {}", number, demangled(typeid(Enum)));
  }
  return static_cast<Enum>(number);
}

DType dtype(unsigned number) { return enumerator(number, static_cast<DType>(kNumDTypes - 1)); }

Device device(unsigned gpu) {
  if (gpu == 0) return {};
  if (!std::in_range<std::uint8_t>(gpu - 1)) throw invalid_argument("no device has the number {}", gpu - 1);
  return {Device::Kind::kCuda, static_cast<std::uint8_t>(gpu - 1)};
}

// Long enough for any trace, and short enough that sums of them cannot overflow.
Duration span_time(std::int64_t nanoseconds) {
  constexpr Duration kYear = std::chrono::hours(24 * 365);
  return std::clamp(Duration(nanoseconds), -kYear, kYear);
}

template <class List, class F>
auto each(List list, F read_item) {
  // Items of no size cost the sender nothing, so the frame's length does not bound their number.
  if (list.size() > kMaxFrameBytes / 16) {
    throw invalid_argument("a list of {} items is too long", list.size());
  }
  std::vector<decltype(read_item(list[0]))> items;
  items.reserve(list.size());
  for (auto item : list) items.push_back(read_item(item));
  return items;
}

template <class List>
auto numbers(List list) {
  return each(list, [](auto number) { return number; });
}

Error read(wire::Failure::Reader from) {
  return Error(
      Error::Details{.code = enumerator(from.getCode(), Code::kClosed),
                     .message = text(from.getMessage()),
                     .owner = text(from.getOwner()),
                     .outcome = enumerator(from.getOutcome(), Outcome::kPartial),
                     .thrown = {text(from.getType()), text(from.getText()), text(from.getTraceback())}});
}

ObjectId read(wire::ObjectId::Reader from) { return {from.getOrigin(), from.getRequest()}; }

WireRef read(wire::Ref::Reader from) {
  return {from.getOwner(), read(from.getObject()), from.getIncarnation(), from.getFork()};
}

Node read_node(wire::Node::Reader from) {
  using Kind = node::Container::Kind;
  switch (from.which()) {
    case wire::Node::NONE:
      return std::monostate{};
    case wire::Node::BOOL:
      return from.getBool();
    case wire::Node::INT:
      return from.getInt();
    case wire::Node::FLOAT:
      return from.getFloat();
    case wire::Node::TEXT:
      return text(from.getText());
    case wire::Node::LONG_TEXT:
      return node::Blob{true, from.getLongText()};
    case wire::Node::BYTES:
      return node::Blob{false, from.getBytes()};
    case wire::Node::TENSOR:
      return node::Array{dtype(from.getTensor().getDtype()), numbers(from.getTensor().getShape())};
    case wire::Node::REF:
      return read(from.getRef());
    case wire::Node::LIST:
      return node::Container{Kind::kList, from.getList()};
    case wire::Node::TUPLE:
      return node::Container{Kind::kTuple, from.getTuple()};
    case wire::Node::DICT:
      return node::Container{Kind::kDict, from.getDict()};
    default:
      throw invalid_argument("it holds a value of an unknown kind");
  }
}

ObjectKey read(wire::SetId::Reader from) {
  return {text(from.getName()), from.getGeneration(), from.getIncarnation()};
}

Optimizer::Settings read(capnp::List<wire::Setting>::Reader from) {
  Optimizer::Settings settings;
  for (auto setting : from) settings[text(setting.getName())] = setting.getValue();
  return settings;
}

template <class T>
std::optional<T> unless(T none, T value) {
  return value != none ? std::optional(value) : std::nullopt;
}

Consistency read(wire::SetSpec::Consistency::Reader from) {
  switch (from.which()) {
    case wire::SetSpec::Consistency::ASYNC:
      return Async{};
    case wire::SetSpec::Consistency::SYNC:
      return Sync{from.getSync().getWorkers(), unless<std::int64_t>(0, from.getSync().getMinWorkers()),
                  unless(kForever, Duration(from.getSync().getGrace()))};
    case wire::SetSpec::Consistency::BOUNDED:
      return Bounded{from.getBounded()};
    default:
      throw invalid_argument("its consistency is unknown");
  }
}

Initializer read_initializer(wire::SetSpec::Table::Reader from) {
  switch (from.which()) {
    case wire::SetSpec::Table::ZEROS:
      return Zeros{};
    case wire::SetSpec::Table::CONSTANT:
      return Constant{from.getConstant()};
    case wire::SetSpec::Table::NORMAL:
      return Normal{from.getNormal(), from.getSeed()};
    case wire::SetSpec::Table::UNIFORM:
      return Uniform{from.getUniform().getLow(), from.getUniform().getHigh(), from.getSeed()};
    default:
      throw invalid_argument("its initializer is unknown");
  }
}

TableSpec read(wire::SetSpec::Table::Reader from) {
  return {from.getDim(),
          read_initializer(from),
          from.getAdmitAfter(),
          unless(kForever, Duration(from.getTtl())),
          unless<std::int64_t>(0, from.getMaxRows()),
          from.getSalt()};
}

SetSpec read(wire::SetSpec::Reader from) {
  SetSpec spec;
  spec.keys = each(from.getKeys(), [](auto key) {
    return SetSpec::Key{text(key.getName()), numbers(key.getShape()), dtype(key.getDtype()),
                        key.getTrainable(), key.getDecay()};
  });
  spec.slices = each(from.getSlices(), [](auto slice) {
    return SetSpec::Slice{slice.getKey(), slice.getOwner(), slice.getFirst(), slice.getCount()};
  });
  if (from.hasOptimizer()) {
    const auto optimizer = from.getOptimizer();
    spec.optimizer.emplace(static_cast<Optimizer::Kind>(optimizer.getKind()), read(optimizer.getSettings()));
  }
  spec.consistency = read(from.getConsistency());
  spec.device = device(from.getGpu());
  spec.first_settings = read(from.getFirstSettings());
  for (auto remark : from.getMetadata()) spec.metadata[text(remark.getKey())] = text(remark.getValue());
  if (from.hasTable()) spec.table = read(from.getTable());
  return spec;
}

op::Call read(wire::Call::Reader from) {
  return {text(from.getFunction()), from.hasTarget() ? std::optional(read(from.getTarget())) : std::nullopt,
          each(from.getArguments(), read_node), from.getKeepResult()};
}

op::CreateShard read(wire::Write::Reader from) {
  return {read(from.getSet()), read(from.getSpec()), from.getHomeHistory()};
}

op::Import read(wire::Import::Reader from) {
  op::CreateShard object = read(from.getObject());
  return {enumerator(static_cast<unsigned>(from.getAction()), op::Import::Action::kApply),
          std::move(object.set),
          std::move(object.spec),
          object.home_history,
          numbers(from.getSlices()),
          from.getRows()};
}

op::SetRequest::Piece read_piece(wire::Access::Piece::Reader from) {
  return {from.getSlice(), dtype(from.getDtype())};
}

Place read_place(wire::Place::Reader from) { return {from.getRegion(), from.getOffset(), from.getBytes()}; }

op::SetRequest read(wire::Access::Reader from) {
  const auto group = [](auto item) { return KeyGroup{numbers(item.getKeys()), read(item.getSettings())}; };
  return {read(from.getSet()),
          enumerator(static_cast<unsigned>(from.getAction()), op::SetRequest::Action::kAssign),
          each(from.getWrites(), read_piece),
          each(from.getReads(), read_piece),
          from.getBasis() != 0 ? std::optional(from.getBasis() - 1) : std::nullopt,
          each(from.getGroups(), group)};
}

op::Rows read(wire::Rows::Reader from) {
  const auto batch = [](auto item) {
    return op::Rows::Batch{read(item.getTable()), item.getIds(), dtype(item.getDtype()),
                           read(item.getSettings())};
  };
  return {enumerator(static_cast<unsigned>(from.getAction()), op::Rows::Action::kCount),
          each(from.getBatches(), batch)};
}

op::Publish read(wire::Publish::Reader from) {
  return {text(from.getName()), read(from.getRef()), from.getVersion(), from.getExact()};
}

op::Latest read(wire::Latest::Reader from) {
  return {text(from.getName()), from.getLeast(),
          enumerator(static_cast<unsigned>(from.getOtherwise()), op::Latest::Otherwise::kNone)};
}

op::Checkpoint read(wire::Checkpoint::Reader from) {
  return {enumerator(static_cast<unsigned>(from.getAction()), op::Checkpoint::Action::kRestore),
          text(from.getTag()), from.getId(), each(from.getNames(), text), numbers(from.getGenerations())};
}

op::Load read(wire::Load::Reader from) {
  return {text(from.getRecord()), each(from.getPage(), read_node), from.getLast()};
}

op::ReadState read(wire::ReadState::Reader from) {
  return {read(from.getSet()), from.getDigest(), from.getSection(), from.getCursor()};
}

op::WriteState read(wire::WriteState::Reader from) {
  return {read(from.getSet()),
          enumerator(static_cast<unsigned>(from.getAction()), op::WriteState::Action::kAbandon),
          from.getLoad(), from.getVersion(), each(from.getPage(), read_node)};
}

Operation read_operation(wire::Request::Reader from) {
  switch (from.which()) {
    case wire::Request::PUT:
      return op::Put{each(from.getPut().getValue(), read_node), device(from.getPut().getGpu())};
    case wire::Request::FETCH:
      return op::Fetch{read(from.getFetch()), false};
    case wire::Request::FETCH_TYPE:
      return op::Fetch{read(from.getFetchType()), true};
    case wire::Request::FORK:
      return op::Fork{read(from.getFork().getRef()), text(from.getFork().getName())};
    case wire::Request::DROP:
      return op::Drop{numbers(from.getDrop())};
    case wire::Request::CALL:
      return read(from.getCall());
    case wire::Request::SHARE:
      return op::Share{read(from.getShare().getRef()), Duration(from.getShare().getTtl()),
                       from.getShare().getUses()};
    case wire::Request::ADOPT:
      return op::Adopt{from.getAdopt().getTicket(), from.getAdopt().getIncarnation()};
    case wire::Request::BIND:
      return op::Bind{text(from.getBind().getName()), read(from.getBind().getRef())};
    case wire::Request::LOOKUP:
      return op::Lookup{text(from.getLookup())};
    case wire::Request::OPEN:
      return op::Open{text(from.getOpen().getName()), from.getOpen().getClaim(), from.getOpen().getTable()};
    case wire::Request::WRITE:
      return read(from.getWrite());
    case wire::Request::COMMIT:
      return op::Commit{read(from.getCommit().getSet()), numbers(from.getCommit().getIncarnations())};
    case wire::Request::UNNAME:
      return op::Unname{text(from.getUnname())};
    case wire::Request::SURVEY:
      return op::ListGenerations{text(from.getSurvey().getName()), from.getSurvey().getHomeHistory()};
    case wire::Request::REMOVE:
      return op::Remove{read(from.getRemove())};
    case wire::Request::ACCESS:
      return read(from.getAccess());
    case wire::Request::CONFIGURE:
      return op::Configure{read(from.getConfigure().getSet()), read(from.getConfigure().getChanges())};
    case wire::Request::REJECT:
      return op::CountRejectedPush{enumerator(from.getReject(), op::CountRejectedPush::Reason::kMalformed)};
    case wire::Request::INSPECT:
      return op::Inspect{text(from.getInspect().getTopic()),
                         each(from.getInspect().getArguments(), read_node)};
    case wire::Request::REVOKE:
      return op::Revoke{text(from.getRevoke())};
    case wire::Request::RECORD:
      return op::Record{Duration(from.getRecord())};
    case wire::Request::LEAVE:
      return op::Leave{read(from.getLeave())};
    case wire::Request::ROWS:
      return read(from.getRows());
    case wire::Request::SCAN:
      return op::Scan{read(from.getScan().getTable()), from.getScan().getCursor()};
    case wire::Request::PUBLISH:
      return read(from.getPublish());
    case wire::Request::LATEST:
      return read(from.getLatest());
    case wire::Request::SELECT:
      return op::Select{read(from.getSelect().getRef()), each(from.getSelect().getPieces(), read_piece)};
    case wire::Request::CHECKPOINT:
      return read(from.getCheckpoint());
    case wire::Request::DUMP:
      return op::Dump{from.getDump()};
    case wire::Request::LOAD:
      return read(from.getLoad());
    case wire::Request::READ_STATE:
      return read(from.getReadState());
    case wire::Request::WRITE_STATE:
      return read(from.getWriteState());
    case wire::Request::IMPORT_STEP:
      return read(from.getImportStep());
    default:
      throw invalid_argument("its operation is unknown");
  }
}

Result read_result(wire::Reply::Reader from) {
  switch (from.which()) {
    case wire::Reply::DONE:
      return result::Done{};
    case wire::Reply::FAILURE:
      return read(from.getFailure());
    case wire::Reply::VALUE:
      return each(from.getValue(), read_node);
    case wire::Reply::CREATED:
      return result::Created{from.hasCreated() ? std::optional(read(from.getCreated())) : std::nullopt};
    case wire::Reply::NUMBER:
      return from.getNumber();
    case wire::Reply::NUMBERS:
      return numbers(from.getNumbers());
    case wire::Reply::ADOPTED:
      return read(from.getAdopted());
    case wire::Reply::OPENED: {
      const auto opened = from.getOpened();
      return result::Opened{opened.getGeneration(), read(opened.getSpec()),
                            numbers(opened.getIncarnations())};
    }
    default:
      throw invalid_argument("its kind is unknown");
  }
}

// A request or reply that is well formed but makes no sense must still take its number:
// dropping it would stall everything behind it.

Request read(wire::Request::Reader from) {
  Request request{from.getId(),           {},
                  from.getPayloadBytes(), from.getTraced(),
                  text(from.getFile()),   from.getLine(),
                  !from.getUnobserved()};
  try {
    request.lent = each(from.getLent(), read_place);
    request.sink = each(from.getSink(), read_place);
    request.operation = read_operation(from);
  } catch (const Error& strange) {
    request.operation = op::Unreadable{strange.what()};
  }
  return request;
}

Reply read(wire::Reply::Reader from) {
  Reply reply{from.getId(), {}, from.getPayloadBytes(), from.getHeld(), Duration(from.getElapsed())};
  reply.spans = each(from.getSpans(), [](auto span) {
    return Span{text(span.getProcess()), text(span.getName()), text(span.getRequest()),
                Time(span_time(span.getStart())), span_time(span.getDuration())};
  });
  try {
    reply.result = read_result(from);
  } catch (const Error& strange) {
    reply.result = conflict("cannot read the owner's reply: {}", strange.what()).at("", Outcome::kUnknown);
  }
  return reply;
}

Data read(wire::Segment::Reader from, Buffer data) {
  auto packet = std::make_shared<Packet>();
  packet->data = std::move(data);
  if (from.isRequest()) packet->body = read(from.getRequest());
  if (from.isReply()) packet->body = read(from.getReply());
  if (from.hasPlace()) packet->place = read_place(from.getPlace());
  if (from.isSharing()) {
    packet->body =
        Sharing{enumerator(static_cast<unsigned>(from.getSharing().getKind()), Sharing::Kind::kRefused),
                from.getSharing().getRegion()};
  }
  if (from.isForget()) packet->body = Forget{from.getForget()};
  if (from.isChunk()) packet->body = Chunk{from.getChunk()};  // any other kind is a chunk of no request
  return {from.getLease(), from.getNumber(), from.getAck(), Duration(from.getRemaining()), std::move(packet)};
}

Hello read(wire::Hello::Reader from) {
  return {from.getProtocol(),     from.getCluster(),    text(from.getMember()),
          from.getOrigin(),       from.getTerm(),       Duration(from.getTtl()),
          text(from.getHolder()), text(from.getHost()), from.getPid()};
}

History read(wire::History::Reader from) { return {from.getId(), text(from.getStart())}; }

Refused read(wire::Refused::Reader from) {
  Refused refused{from.getLease(), from.getIncarnation(), read(from.getHistory()),
                  span_time(from.getUptime())};
  if (from.hasFarewell()) {
    const auto said = from.getFarewell();
    refused.farewell = {said.getAdmitted(), numbers(said.getDeferred()), numbers(said.getPushed())};
    for (const auto reply : said.getAnswered())
      refused.farewell->answered.emplace(reply.getId(), read_result(reply));
  }
  return refused;
}

Welcome read(wire::Welcome::Reader from) {
  const auto member = [](auto item) { return Member{text(item.getName()), text(item.getAddress())}; };
  return {.protocol = from.getProtocol(),
          .term = from.getTerm(),
          .lease = from.getLease(),
          .refusal = from.hasRefusal() ? std::optional(read(from.getRefusal())) : std::nullopt,
          .incarnation = from.getIncarnation(),
          .cluster = from.getCluster(),
          .epoch = from.getEpoch(),
          .members = each(from.getMembers(), member),
          .member = from.getMember(),
          .window_bytes = from.getWindowBytes(),
          .window_packets = from.getWindowPackets(),
          .max_payload_bytes = from.getMaxPayloadBytes(),
          .history = read(from.getHistory()),
          .share_bytes = from.getShareBytes(),
          .rendezvous = from.getRendezvous()};
}

Probe read(wire::Probe::Reader from) {
  return {from.getLease(),  from.getAck(),    from.getSent(), Time(Duration(from.getToken())),
          from.getResend(), from.getSettled()};
}

Status read(wire::Status::Reader from) {
  return {from.getLease(), from.getAck(), from.getSent(), Time(Duration(from.getToken())), from.getProbed()};
}

std::optional<Message> read(wire::Message::Reader from, Buffer data) {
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
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<Message> decode(std::span<const std::byte> header, Buffer data) {
  constexpr std::uint32_t kMaxSegments = 512;
  const std::size_t words = header.size() / sizeof(capnp::word);
  if (words == 0 || header.size() % sizeof(capnp::word) != 0 || header.size() > kMaxFrameBytes) {
    return std::nullopt;
  }
  std::uint32_t extra_segments = 0;
  std::memcpy(&extra_segments, header.data(), sizeof extra_segments);
  if (extra_segments >= kMaxSegments) return std::nullopt;

  std::array<std::uint64_t, 128> on_stack;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::vector<std::uint64_t> on_heap(words > on_stack.size() ? words : 0);
  std::uint64_t* const aligned = on_heap.empty() ? on_stack.data() : on_heap.data();
  std::memcpy(aligned, header.data(), header.size());
  try {
    // Pointers may overlap, so without this limit a small frame could stand for a vast message.
    const capnp::ReaderOptions options{.traversalLimitInWords = 4 * words + 64};
    capnp::FlatArrayMessageReader reader(kj::arrayPtr(reinterpret_cast<const capnp::word*>(aligned), words),
                                         options);
    return read(reader.getRoot<wire::Message>(), std::move(data));
  } catch (const kj::Exception&) {
    return std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace tensorhold
