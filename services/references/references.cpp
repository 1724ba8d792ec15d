#include "services/references/references.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "protocol/specs/set_keys.h"
#include "rref/holder/holder.h"
#include "rref/value/leaves.h"
#include "rref/value/packing.h"
#include "tensor/storage.h"
#include "tensor/streams/ordering.h"
#include "tensor/streams/staging.h"
#include "tensorhold/function.h"

namespace tensorhold {
namespace {

// What the tables take, roughly.
constexpr std::uint64_t kBytesPerObject = 192;
constexpr std::uint64_t kBytesPerFork = 48;

Label label_of(const IncomingRequest& incoming, std::string_view name = {}) {
  return {incoming.request().file, incoming.request().line, name};
}

// The tensors that lie in `whole`, if there is one, go in a single copy.
Value frozen_on_gpu(Value value, const std::shared_ptr<Storage>& whole, Device gpu) {
  const PoolStreams streams;
  const std::shared_ptr<Storage> copy = whole ? uploaded(whole, gpu) : nullptr;
  for_each_leaf(value, [&](Value& leaf) {
    auto* tensor = std::get_if<Tensor>(&leaf.variant());
    if (tensor == nullptr) return;
    *tensor = tensor->storage() == whole
                  ? Tensor(copy, static_cast<std::size_t>(tensor->data() - whole->data()), tensor->dtype(),
                           tensor->shape())
                  : tensor->to(gpu);
    tensor->freeze();
  });
  return value;
}

}  // namespace

// The way back to the table for the owner's own forks, which may end on any thread. Dropping through the
// loop's queue is also what makes freeing a long chain of objects a loop, and not a recursion.
class References::Local final : public LocalObjects {
 public:
  Local(HostPtr host, References& references) : host_(std::move(host)), references_(references) {}

  MemberIndex owner() const override { return host_->self; }

  Future<Value> value_of(const WireRef& ref) override {
    return run_on(*host_->loop,
                  [&references = references_, ref = WireRef{ref.owner, ref.object, ref.incarnation}] {
                    return references.table_.use(ForkTable::kOwnForks, ref, references.host_->now());
                  });
  }

  void drop(ForkId fork) override {
    host_->loop->post([&references = references_, fork] {
      references.table_.drop({ForkTable::kOwnForks, fork}, references.effects_);
      references.apply();
    });
  }

  Future<RRef> host(Hosted object, Site site) override {
    return run_on(*host_->loop, [&references = references_, object = std::move(object), site] {
      const Host& host = *references.host_;
      WireRef own = references.table_.host(object, {site.file, site.line}, host.now(), references.effects_);
      own.owner = host.self;
      references.apply();
      return references.own_fork(own, ready_future(Value()));
    });
  }

  Future<Value> replace(const WireRef& ref, Hosted object) override {
    return run_on(*host_->loop, [&references = references_, object = std::move(object),
                                 ref = WireRef{ref.owner, ref.object, ref.incarnation}] {
      Future<Value> value =
          references.table_.replace(ref, object, references.host_->now(), references.effects_);
      references.apply();
      return value;
    });
  }

  Future<std::vector<Entry>> held_only_here(LeaseId own) override {
    return run_on(*host_->loop, [&references = references_, own] {
      std::vector<LeaseId> leases = {ForkTable::kOwnForks};
      if (own != ForkTable::kOwnForks) leases.push_back(own);
      return entries_of(references.table_.held_only_by(leases));
    });
  }

  Future<std::vector<Entry>> next_hosted() override {
    return run_on(*host_->loop, [&references = references_] {
      const auto page = references.table_.objects().hosted_after(references.last_listed_, kHostedPerPage);
      references.last_listed_ = page.size() < kHostedPerPage ? ObjectId() : page.back()->id;
      return entries_of(page);
    });
  }

  void resize(const ObjectId& id, std::uint64_t bytes) override {
    host_->loop->post([&references = references_, id, bytes] { references.table_.resize(id, bytes); });
  }

 private:
  static constexpr std::size_t kHostedPerPage = 256;

  // Leaves out what is unfinished, has failed or is a tensor, since none of those holds a reference.
  static std::vector<Entry> entries_of(const std::vector<const Object*>& objects) {
    std::vector<Entry> entries;
    for (const Object* object : objects) {
      const auto* value = std::get_if<Future<Value>>(&object->content);
      if (value == nullptr || !value->done() || value->error() != nullptr) continue;
      if (value->get().get_if<Tensor>() == nullptr) entries.push_back({object->id, object->forks, *value});
    }
    return entries;
  }

  HostPtr host_;
  References& references_;
};

References::References(HostPtr host, std::shared_ptr<Requester> requester)
    : host_(std::move(host)),
      holder_(Holder::make(host_->map, std::move(requester), std::make_shared<Local>(host_, *this))),
      table_(host_->name(), host_->incarnation, host_->now()) {}

void References::apply() {
  const ObjectStore& objects = table_.objects();
  charge_.set(objects.unbudgeted_bytes() + objects.size() * kBytesPerObject +
              table_.fork_count() * kBytesPerFork);
  if (effects_.completions.empty() && effects_.freed.empty()) return;
  for (auto& [promise, result] : std::exchange(effects_, {}).completions) {
    if (auto* value = std::get_if<Value>(&result)) {
      promise.set_value(std::move(*value));
    } else {
      promise.set_error(std::get<Error>(result));
    }
  }
}

void References::raise_watermark(Incarnation origin, RequestId request) {
  table_.raise_watermark(origin, request, effects_);
  apply();
}

void References::on_tick(Time now) {
  table_.on_tick(now, effects_);
  apply();
}

Future<Answer> References::create(IncomingPtr incoming, Producer produce) {
  const ObjectId id{incoming->client->origin, incoming->request().id};
  const Future<> freed = completion_of(
      table_.create(*incoming->client, id.request, label_of(*incoming), host_->now(), effects_));
  apply();

  ValueOrError result;
  try {
    const Future<Value> produced = produce(freed);
    result = co_await on(host_->loop, produced);
    try {
      require_room_for_object(unbudgeted_bytes_of(std::get<Value>(result)));
    } catch (const Error& lack) {
      throw lack.at("",
                    std::holds_alternative<op::Call>(incoming->operation) ? Outcome::kRan : Outcome::kNotRun);
    }
  } catch (...) {
    result = attribute(Error::current(), *incoming, host_->name());
  }
  result::Created created;
  if (const auto* failure = std::get_if<Error>(&result)) created.failure = *failure;
  table_.finish(id, std::move(result), effects_);
  apply();
  co_return Answer{created};
}

Future<Answer> References::serve(IncomingPtr incoming, const op::Put& put) {
  return create(incoming, [this, incoming, &put](const Future<>&) { return stored(incoming, put); });
}

Future<Value> References::stored(IncomingPtr incoming, const op::Put& put) {
  if (incoming->data) incoming->data->freeze();
  const std::shared_ptr<Storage> whole =
      landing_of(put.value, put.device).is_host() ? nullptr : incoming->data;
  std::vector<RRef> refs;
  Value value = unpack(put.value, std::move(incoming->data),
                       [&](const WireRef& ref) { return refs.emplace_back(import(*incoming, ref)); });
  if (!put.device.is_host()) {
    const auto move = [whole, value, gpu = put.device] { return frozen_on_gpu(value, whole, gpu); };
    const Future<Value> moved = run_on(*host_->workers, move);
    value = co_await on(host_->loop, moved);
  }
  if (!refs.empty()) {
    const Future<> confirmed = when_confirmed(refs);
    co_await on(host_->loop, confirmed);
    for (const RRef& ref : refs) fork_of(ref)->confirmation().get();
  }
  co_return value;
}

Future<Answer> References::serve(IncomingPtr incoming, const op::Fetch& fetch) {
  const Future<Value> value = table_.use(incoming->client->lease, fetch.ref, host_->now());
  if (!value.done()) {
    const Future<> news = first_of(completion_of(value), incoming->when_abandoned());
    ++holder_->counters().pending_futures;
    co_await on(host_->loop, news);
    --holder_->counters().pending_futures;
    incoming->note(host_->name(), "waiting for references", incoming->admitted, host_->now());
    incoming->require_wanted(host_->now());
  }
  if (fetch.type_only) co_return answer_with(value.get().type_name());
  const Future<Value> contents = contents_of(value);
  if (!contents.done()) co_await on(host_->loop, contents);
  co_return answer_with(contents.get());
}

Future<Answer> References::serve(IncomingPtr incoming, const op::Fork& fork) {
  const ClientInfo& client = *incoming->client;
  const Future<Value> created = table_.fork({client.lease, incoming->request().id}, fork.ref,
                                            label_of(*incoming, fork.name), host_->now(), client.ttl);
  co_await on(host_->loop, created);
  co_return Answer();
}

Answer References::serve(const IncomingPtr& incoming, const op::Drop& drop) {
  for (const ForkId fork : drop.forks) table_.drop({incoming->client->lease, fork}, effects_);
  apply();
  return {};
}

Answer References::serve(const IncomingPtr& incoming, const op::Share& share) {
  const std::uint64_t secret = host_->random_id();
  table_.share(incoming->client->lease, share, secret, label_of(*incoming), host_->now());
  return {secret};
}

Answer References::serve(const IncomingPtr& incoming, const op::Adopt& adopt) {
  const ObjectId id = table_.adopt({incoming->client->lease, incoming->request().id}, adopt,
                                   label_of(*incoming), host_->now(), effects_);
  apply();
  return {id};
}

RRef References::import(const IncomingRequest& incoming, const WireRef& ref, const std::string& name) {
  if (ref.owner != host_->self) {
    return holder_->fork(ref, incoming.deadline,
                         holder_->intern(incoming.request().file, incoming.request().line), name);
  }
  // Ids rise, so only a forged request names these. Its value could hold itself, and never be freed.
  if (ref.object.origin == incoming.client->origin && ref.object.request >= incoming.request().id)
    throw invalid_argument("it refers to its own result, or to that of a later request");
  const Time now = host_->now();
  if (ref.fork != 0 && !incoming.client->partition) table_.touch(incoming.client->lease, ref, now);
  WireRef own = ref;
  own.fork = table_.mint_fork_id();
  const Future<Value> created =
      table_.fork({ForkTable::kOwnForks, own.fork}, ref, label_of(incoming, name), now, incoming.client->ttl);
  return own_fork(own, created);
}

RRef References::own_fork(const WireRef& own, const Future<Value>& created) {
  const auto confirm = [incarnation = host_->incarnation](const Future<Value>& done) {
    done.get();
    return Confirmation{.incarnation = incarnation};
  };
  return RRef(std::make_shared<Fork>(holder_, Fork::Identity{own.owner, own.object, own.fork, {}},
                                     created.then(confirm),
                                     table_.use(ForkTable::kOwnForks, own, host_->now())));
}

Answer References::answer_with(const Value& value) const {
  Packed packed = pack(value, *holder_);
  return {std::move(packed.nodes), std::move(packed.payload),
          packed.pins.empty() ? nullptr : std::make_shared<Pins>(std::move(packed.pins))};
}

Future<Value> contents_of(const Future<Value>& value) {
  const auto* hosted = value.get().get_if<Hosted>();
  return hosted != nullptr && hosted->type->copy ? hosted->type->copy(*hosted) : value;
}

Error attribute(const Error& error, const IncomingRequest& incoming, const std::string& owner) {
  if (!error.owner().empty()) return error;
  Error::Details details = error.details();
  details.owner = owner;
  details.message = fmt::format("{} on {}: {}", incoming.traits.describe(), owner, details.message);
  return Error(std::move(details));
}

}  // namespace tensorhold
