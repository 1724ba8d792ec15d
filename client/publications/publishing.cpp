#include "client/publications/publishing.h"

#include "client/scatter.h"
#include "core/async/coroutine.h"
#include "core/internals.h"
#include "core/text.h"
#include "protocol/specs/set_keys.h"
#include "rref/holder/holder.h"
#include "rref/holder/requests.h"
#include "tensor/copy.h"

namespace tensorhold {

struct Snapshot::Contents {
  Contents(std::string of, std::int64_t number, HistoryId within, std::vector<SetSpec::Key> listed)
      : name(std::move(of)), version(number), history(within), keys(std::move(listed)) {}

  const std::string name;
  const std::int64_t version;
  const HistoryId history;  // of the home; in another, the same number may stand for other values
  const std::vector<SetSpec::Key> keys;
  const KeyIndex index{keys, "publication"};
};

namespace {

using Otherwise = op::Latest::Otherwise;

// `given` goes as soon as the name holds the object, and before the caller hears of it.
Future<std::int64_t> await_publication(RRef given, Future<Response> published, std::string name,
                                       std::shared_ptr<SeenVersions> seen) {
  const RRef ref = std::move(given);
  const Future<Confirmation> stored = fork_of(ref)->confirmation();
  const Future<> settled = completion_of(stored);  // after which nothing reads the caller's tensors
  co_await settled;
  // Any later request shows the owner that the object will not come, so the publication need not wait for it.
  if (Holder& holder = fork_of(ref)->holder();
      stored.error() != nullptr && !published.done() && !holder.requester().closed()) {
    submit(holder.requester(), fork_of(ref)->owner(),
           {.operation = op::Drop(),
            .deadline = holder.requester().now() + holder.requester().config().hello.ttl,
            .holds_barrier = false});
  }
  try {
    const Response response = co_await published;
    const auto version = static_cast<std::int64_t>(response.as<result::Number>());
    seen->note(name, version);
    co_return version;
  } catch (const Error& error) {
    const Error* cause = stored.error();
    if (cause == nullptr || error.outcome() != Outcome::kNotRun) throw;
    throw Error(cause->code(), fmt::format("'{}' was not published: {}", printable(name), cause->what()))
        .at(cause->owner(), Outcome::kNotRun);
  }
}

// Tensors on a GPU are read at the call's place in their stream, so they need no copy.
Dict copy_of(const Tensors& tensors, BufferPool& pool) {
  Dict copies;
  for (const auto& [key, tensor] : tensors) {
    copies.emplace_back(key, tensor.device().is_host() ? frozen_copy(tensor, tensor.dtype(), pool) : tensor);
  }
  return copies;
}

struct Held {
  std::shared_ptr<const Snapshot::Contents> contents;
  RRef ref;
};

// The reverse of describe_version().
Held held_from(const std::string& name, const List& described) {
  if (described.size() != 4) throw conflict("the owner's reply is of the wrong kind");
  std::vector<SetSpec::Key> keys;
  for (const Value& item : described[1].as<List>()) {
    const List& fields = item.as<Tuple>().items;
    const std::int64_t dtype = fields.size() >= 2 ? fields[1].as<std::int64_t>() : -1;
    if (dtype < 0 || dtype >= kNumDTypes) throw conflict("the publication has an unknown dtype");
    SetSpec::Key& key =
        keys.emplace_back(SetSpec::Key{fields[0].as<std::string>(), {}, static_cast<DType>(dtype)});
    for (const Value& extent : std::span(fields).subspan(2)) key.shape.push_back(extent.as<std::int64_t>());
  }
  check_keys("a publication", keys);
  const auto& ref = described[2].as<RRef>();
  fork_of(ref)->confirmation().get();
  const auto history = static_cast<HistoryId>(described[3].as<std::int64_t>());
  return {std::make_shared<const Snapshot::Contents>(name, described[0].as<std::int64_t>(), history,
                                                     std::move(keys)),
          ref};
}

Future<Tensors> start_pull(const Snapshot::Contents& contents, const std::shared_ptr<Fork>& fork,
                           const PullOptions& options) {
  Holder& holder = fork->holder();
  op::Select select{fork->describe_for(holder)};
  Matching reads(contents.index, "pull from", contents.name);
  Tensors pulled = reads.add_outputs(options, holder.requester().pool());
  Payload sink;
  for (std::uint32_t index = 0; index < contents.keys.size(); ++index) {
    const auto [tensor, dtype] = reads[index];
    if (tensor == nullptr) continue;
    select.pieces.push_back({index, dtype});
    sink.add(*tensor, 0, tensor->size(), dtype);
  }

  const Time deadline = holder.requester().deadline(options.timeout);
  holder.requester().await_room(fork->owner(), deadline);
  const Submitted asked =
      submit(holder.requester(), fork->owner(),
             {.operation = std::move(select), .deadline = deadline, .sink = std::move(sink)});
  return asked.response.then([held = fork, pulled = std::move(pulled)](const Future<Response>& done) mutable {
    const std::shared_ptr<Fork> source = std::move(held);
    check_responses({&done, 1},
                    [&source](std::size_t) { return source->holder().map().name_of(source->owner()); });
    return std::move(pulled);
  });
}

// Note [Versions and restarts]
// A version is held by reference, and references end with their owner's incarnation, while the publication
// lives on. So each of the three operations on one starts again when a restart has come between its steps.

Future<std::int64_t> publish_version(Holder& holder, op::Publish publish, Value version, bool copied,
                                     Time deadline, Site site, std::shared_ptr<SeenVersions> seen) {
  const PartitionId home = holder.map().partitions().home_of(publish.name);
  const MemberIndex owner = holder.map().head_of(home);
  RRef ref = start_put(holder, owner, version, !copied, deadline, site);
  state_of(fork_of(ref)->confirmation())->mark_seen();
  publish.ref = {owner, fork_of(ref)->object(), 0, fork_of(ref)->id()};
  Future<Response> published = holder.router().submit(home, {publish, deadline, site}).response;
  return await_publication(std::move(ref), std::move(published), publish.name, seen)
      .then([holder = holder.shared_from_this(), publish, version = std::move(version), copied, deadline,
             site, seen](const Future<std::int64_t>& done) mutable {
        Value again = std::exchange(version, {});
        const Error* const error = done.error();
        const bool was_cut = error != nullptr && error->outcome() == Outcome::kNotRun &&
                             (error->code() == Code::kOwnerLost || error->code() == Code::kExpired);
        return was_cut ? publish_version(*holder, publish, std::move(again), copied, deadline, site, seen)
                       : done;
      });
}

Future<std::optional<Held>> ask_latest(std::shared_ptr<Holder> holder, Submission request) {
  const std::string name = std::get<op::Latest>(request.operation).name;
  for (;;) {
    const Future<Value> asked = request_value(*holder, holder->map().partitions().home_of(name), request);
    const Future<> answered = completion_of(asked);
    co_await answered;
    if (asked.get().is_none()) co_return std::nullopt;
    // Moved out, so that the caller's release is the last.
    const Value described = std::move(*state_of(asked)->value);
    try {
      co_return held_from(name, described.as<Tuple>().items);
    } catch (const Error& error) {
      if (error.code() != Code::kOwnerLost) throw;
    }
  }
}

Future<Tensors> pull_snapshot(const std::shared_ptr<const Snapshot::Contents>& contents,
                              const std::shared_ptr<Fork>& fork, const PullOptions& options);

Future<Tensors> pull_again(std::shared_ptr<Holder> holder, std::shared_ptr<const Snapshot::Contents> contents,
                           PullOptions options, Time deadline, Error cause) {
  const Submission request{op::Latest{contents->name, 0, Otherwise::kNone}, deadline};
  const Future<std::optional<Held>> asked = ask_latest(holder, request);
  const std::optional<Held> current = co_await asked;
  if (!current || current->contents->version != contents->version || contents->history == 0 ||
      current->contents->history != contents->history) {
    throw cause;
  }
  options.timeout = until(deadline, holder->requester().now());
  const Future<Tensors> pulled = pull_snapshot(contents, fork_of(current->ref), options);
  co_return co_await pulled;
}

Future<Tensors> pull_snapshot(const std::shared_ptr<const Snapshot::Contents>& contents,
                              const std::shared_ptr<Fork>& fork, const PullOptions& options) {
  const Time deadline = fork->holder().requester().deadline(options.timeout);
  return start_pull(*contents, fork, options)
      .then([holder = fork->holder().shared_from_this(), contents, given = std::optional(options),
             deadline](const Future<Tensors>& done) mutable {
        PullOptions again = *std::exchange(given, std::nullopt);
        const Error* const error = done.error();
        if (error == nullptr || error->code() != Code::kOwnerLost) return done;
        return pull_again(holder, contents, std::move(again), deadline, *error);
      });
}

}  // namespace

std::vector<SetSpec::Key> keys_of_version(const Value& version) {
  std::vector<SetSpec::Key> keys;
  for (const auto& [key, item] : version.as<Dict>())
    keys.push_back({key, item.as<Tensor>().shape(), item.as<Tensor>().dtype()});
  check_keys("a publication", keys);
  return keys;
}

Value describe_version(std::int64_t version, const std::vector<SetSpec::Key>& keys, RRef ref,
                       HistoryId history) {
  List listed;
  listed.reserve(keys.size());
  for (const SetSpec::Key& key : keys) {
    List fields = {key.name, static_cast<int>(key.dtype)};
    fields.insert(fields.end(), key.shape.begin(), key.shape.end());
    listed.emplace_back(Tuple{std::move(fields)});
  }
  return Tuple{{version, std::move(listed), std::move(ref), static_cast<std::int64_t>(history)}};
}

Future<std::int64_t> start_publish(const Client::State& client, const std::string& name,
                                   const Tensors& tensors, const PublishOptions& options, Site site,
                                   bool copy) {
  Holder& holder = *client.holder;
  holder.requester().require_open();
  check_name("a publication's name", name);
  if (options.version && (*options.version < 0 || *options.version > kMaxVersion)) {
    throw invalid_argument("publish '{}': a version is from 0 to 2^62, not {}", printable(name),
                           *options.version);
  }
  Value version = Dict(tensors.begin(), tensors.end());
  keys_of_version(version);
  if (copy) version = copy_of(tensors, holder.requester().pool());

  const op::Publish publish{
      name, {}, options.version.value_or(client.seen_versions->of(name) + 1), options.version.has_value()};
  return publish_version(holder, publish, std::move(version), copy,
                         holder.requester().deadline(options.timeout), site, client.seen_versions);
}

Future<std::optional<Snapshot>> start_latest(const Client::State& client, const std::string& name,
                                             const LatestOptions& options, Site site) {
  Holder& holder = *client.holder;
  check_name("a publication's name", name);
  const bool only_asks = options.timeout == Duration::zero();
  const op::Latest latest{name,
                          static_cast<std::uint64_t>(
                              std::clamp<std::int64_t>(options.newer_than.value_or(-1), -1, kMaxVersion) + 1),
                          only_asks            ? Otherwise::kNone
                          : options.newer_than ? Otherwise::kWait
                                               : Otherwise::kFail};
  const Time deadline = holder.requester().deadline(only_asks ? Timeout() : options.timeout);
  const char* const advice =
      latest.otherwise == Otherwise::kWait ? "no newer version came, so check on the publisher" : nullptr;
  return ask_latest(client.holder,
                    {.operation = latest, .deadline = deadline, .site = site, .advice = advice})
      .then([name, seen = client.seen_versions](const auto& done) -> std::optional<Snapshot> {
        if (!done.get()) return std::nullopt;
        Held held = *std::exchange(*state_of(done)->value, std::nullopt);
        seen->note(name, std::min(held.contents->version, kMaxVersion));
        return Snapshot(std::move(held.contents), std::move(held.ref));
      });
}

const std::string& Snapshot::name() const { return contents_->name; }
std::int64_t Snapshot::version() const { return contents_->version; }
std::vector<std::string> Snapshot::keys() const { return names_of(contents_->keys); }

Tensors Snapshot::pull(const PullOptions& options) const {
  return fork()->holder().requester().run([&] { return pull_snapshot(contents_, fork(), options); });
}

Future<Tensors> Snapshot::pull_async(const PullOptions& options) const {
  return fork()->holder().requester().watch(pull_snapshot(contents_, fork(), options));
}

const std::shared_ptr<Fork>& Snapshot::fork() const {
  if (released())
    throw already_closed("version {} of '{}' was released; ask latest() for another", version(),
                         printable(name()));
  return fork_of(ref_);
}

}  // namespace tensorhold
