#include "client/publications/snapshots.h"

#include "client/publications/pulling.h"
#include "core/async/coroutine.h"
#include "core/text.h"
#include "rref/value/packing.h"

namespace tensorhold {
namespace {

using Otherwise = op::Latest::Otherwise;

std::vector<SetSpec::Key> keys_in(const Outline& outline) {
  std::vector<SetSpec::Key> keys;
  keys.reserve(outline.keys.size());
  for (const Outline::Key& key : outline.keys) keys.push_back({key.name, key.shape, key.dtype});
  return keys;
}

Value unflattened(const std::string& flat) {
  auto [nodes, payload] = unflatten(flat);
  return unpack(nodes, std::move(payload));
}

Future<std::optional<Snapshot>> find_version(std::shared_ptr<Holder> holder,
                                             std::shared_ptr<PublicationMemory> memory, op::Latest latest,
                                             Submission request) {
  const Future<> earlier = memory->calls_alone(latest.name);
  co_await earlier;
  auto pin = std::make_shared<Snapshot::Pin>(holder, latest.name);
  latest.pin = pin->id;
  request.operation = latest;
  for (;;) {
    const Future<Response> asked =
        holder->router()
            .submit(holder->map().partitions().home_of(latest.name), Submission(request))
            .response;
    pin->state = Snapshot::Pin::State::kDoubtful;
    const Future<> answered = completion_of(asked);
    co_await answered;
    // A restart has broken off a long outline.
    if (const Error* error = asked.error();
        error != nullptr && error->code() == Code::kOwnerLost && error->outcome() == Outcome::kRan)
      continue;
    const auto& numbers = asked.get().as<result::Numbers>();
    pin->state = numbers.empty() ? Snapshot::Pin::State::kNone : Snapshot::Pin::State::kPlaced;
    if (numbers.empty()) co_return std::nullopt;
    if (numbers.size() != 3 || numbers[0] > kMaxVersion)
      throw conflict("the owner's reply is of the wrong kind");
    const auto number = static_cast<std::int64_t>(numbers[0]);
    if (!latest.exact) memory->note_read(latest.name, number, numbers[2]);
    auto contents = std::make_shared<const Snapshot::Contents>(ObjectKey{latest.name, numbers[1]}, number,
                                                               numbers[2], history_of(asked.get()),
                                                               read_outline(bytes_in(asked.get().data)));
    co_return Snapshot(std::move(contents), std::move(pin));
  }
}

}  // namespace

Snapshot::Contents::Contents(ObjectKey of, std::int64_t numbered, std::uint64_t in_epoch, HistoryId within,
                             Outline read)
    : version(std::move(of)),
      number(numbered),
      epoch(in_epoch),
      history(within),
      outline(std::move(read)),
      keys(keys_in(outline)) {}

// A request that failed may have placed it. But such requests must not pile up for an owner that is down.
Snapshot::Pin::~Pin() {
  Requester& requester = holder->requester();
  if (state == State::kNone || requester.closed()) return;
  const Time deadline = state == State::kPlaced ? kNever : requester.now() + requester.config().hello.ttl;
  const ContextScope nobodys({.observed = false});
  try {
    holder->router().submit(
        holder->map().partitions().home_of(name),
        {.operation = op::Unpin{name, id}, .deadline = deadline, .holds_barrier = false, .is_patient = true});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the client has closed, which ends its session
  }
}

Future<std::optional<Snapshot>> start_latest(const Client::State& client, const std::string& name,
                                             const LatestOptions& options, Site site) {
  Requester& requester = client.holder->requester();
  requester.require_open();
  check_name("a publication's name", name);
  const bool only_asks = options.timeout == Duration::zero();
  const std::int64_t known = std::clamp<std::int64_t>(options.newer_than.value_or(-1), -1, kMaxVersion);
  const op::Latest latest{.name = name,
                          .least = static_cast<std::uint64_t>(known + 1),
                          .otherwise = only_asks            ? Otherwise::kNone
                                       : options.newer_than ? Otherwise::kWait
                                                            : Otherwise::kFail,
                          .seen_epoch = options.epoch.value_or(client.publications->epoch_of(name, known))};
  const char* const advice =
      latest.otherwise == Otherwise::kWait ? "no newer version came, so check on the publisher" : nullptr;
  return find_version(client.holder, client.publications, latest,
                      {.deadline = requester.deadline(only_asks ? Timeout() : options.timeout),
                       .site = site,
                       .holds_barrier = latest.otherwise != Otherwise::kWait,
                       .advice = advice});
}

Future<std::optional<Snapshot>> start_snapshot(const Client::State& client, const std::string& name,
                                               std::int64_t number, Timeout timeout, Site site) {
  Requester& requester = client.holder->requester();
  requester.require_open();
  check_name("a publication's name", name);
  if (number < 0) throw invalid_argument("a version is from 0 to 2^62, not {}", number);
  return find_version(client.holder, client.publications,
                      {.name = name, .least = static_cast<std::uint64_t>(number), .exact = true},
                      {.deadline = requester.deadline(timeout), .site = site});
}

const std::string& Snapshot::name() const { return contents_->version.name; }
std::int64_t Snapshot::version() const { return contents_->number; }

std::uint64_t Snapshot::epoch() const { return contents_->epoch; }

std::vector<std::string> Snapshot::keys() const {
  std::vector<std::string> keys = names_of(contents_->keys);
  for (const auto& [key, value] : contents_->outline.extras) keys.push_back(key);
  return keys;
}

const Shape& Snapshot::shape(const std::string& key) const {
  return contents_->keys[contents_->index.index_of(key, "look into", name())].shape;
}

DType Snapshot::dtype(const std::string& key) const {
  return contents_->keys[contents_->index.index_of(key, "look into", name())].dtype;
}

Value Snapshot::meta() const {
  return contents_->outline.meta.empty() ? Value() : unflattened(contents_->outline.meta);
}

Dict Snapshot::extras() const {
  Dict extras;
  for (const auto& [key, value] : contents_->outline.extras) extras.emplace_back(key, unflattened(value));
  return extras;
}

Tensors Snapshot::pull(const PullOptions& options, const Selection& selection) const {
  return pin()->holder->requester().run(
      [&] { return start_version_pull(contents_, pin(), options, selection); });
}

Future<Tensors> Snapshot::pull_async(const PullOptions& options, const Selection& selection) const {
  return pin()->holder->requester().watch(start_version_pull(contents_, pin(), options, selection));
}

const std::shared_ptr<Snapshot::Pin>& Snapshot::pin() const {
  if (released())
    throw already_closed("version {} of '{}' was released; ask latest() for another", version(),
                         printable(name()));
  return pin_;
}

}  // namespace tensorhold
