#include "rref/holder/holder.h"

#include <algorithm>

#include "core/fail.h"
#include "core/internals.h"
#include "rref/value/packing.h"

namespace tensorhold {
namespace {

constexpr Duration kDropDelay = std::chrono::milliseconds(5);
constexpr std::size_t kMaxDropsPerRequest = 4096;  // keeps each request short on the owner's loop

}  // namespace

Fork::Fork(std::shared_ptr<Holder> holder, Identity identity, Future<Confirmation> confirmation,
           std::optional<Future<Value>> local)
    : holder_(std::move(holder)),
      identity_(identity),
      confirmation_(std::move(confirmation)),
      local_(std::move(local)) {
  if (!local_) holder_->count(identity_.site, 1);
}

Fork::~Fork() {
  if (holder_->requester().inherited()) return;
  if (local_) {
    holder_->local()->drop(identity_.id);
    // The value may hold the next reference of a long chain.
    run_flattened([value = std::exchange(local_, std::nullopt)]() mutable { value.reset(); });
    return;
  }
  holder_->count(identity_.site, -1);
  // The drop waits for the confirmation. An earlier drop would cancel a function whose result nobody wants
  // but whose effects are intended. A broken fork has been dropped already.
  confirmation_.on_done(
      [holder = holder_, owner = identity_.owner, id = identity_.id](const auto& confirmation) {
        if (state_of(confirmation)->error() == nullptr) holder->drop(owner, id);
      });
}

WireRef Fork::describe_for(const Holder& sender) const {
  holder_->requester().require_open();
  if (holder_->map().id() != sender.map().id()) {
    throw invalid_argument("the reference {} belongs to another cluster", identity_.object.to_string());
  }
  const bool leased_to_sender = holder_.get() == &sender && !local_;
  return {identity_.owner, identity_.object, confirmation_.done() ? confirmation_.get().incarnation : 0,
          leased_to_sender ? identity_.id : 0};
}

void Fork::on_failed_use(const Error& error) const {
  // The use may hear of the failure just before the creator does.
  confirmation_.on_done([error](const Future<Confirmation>& done) {
    const Error* own = state_of(done)->error();
    if (own == nullptr && done.get().failure) own = &*done.get().failure;
    if (own != nullptr && own->code() == error.code()) state_of(done)->mark_seen();
  });
}

std::shared_ptr<Holder> Holder::make(ClusterMap map, std::shared_ptr<Requester> requester,
                                     std::shared_ptr<LocalObjects> local) {
  return {new Holder(std::move(map), std::move(requester), std::move(local)), [](Holder* holder) {
            if (!holder->requester().inherited()) delete holder;
          }};
}

Holder::Holder(ClusterMap map, std::shared_ptr<Requester> requester, std::shared_ptr<LocalObjects> local)
    : map_(std::move(map)), requester_(std::move(requester)), local_(std::move(local)) {}

Holder::~Holder() { send_drops(); }

RRef Holder::track(MemberIndex owner, ObjectId object, const Submitted& made, Site site,
                   std::shared_ptr<Pins> pins) {
  const Promise<Confirmation> confirmation;
  RRef ref(make_recycled<Fork>(shared_from_this(), Fork::Identity{owner, object, made.id, site},
                               confirmation.future()));
  ++counters_.pending_users;
  made.response.on_done([self = shared_from_this(), owner, id = made.id, confirmation,
                         pins = std::move(pins)](const Future<Response>& response) mutable {
    --self->counters_.pending_users;
    const Error* broken = response.error();
    const auto* created = broken == nullptr ? std::get_if<result::Created>(&response.get().result) : nullptr;
    const std::optional<Error> failure = created != nullptr ? created->failure : std::nullopt;
    if (broken != nullptr || failure) {
      if (pins) pins->on_failure(broken != nullptr ? *broken : *failure);
      self->unseen_errors().add(broken != nullptr ? *broken : *failure, state_of(confirmation.future()));
    }
    pins.reset();
    if (broken == nullptr) {
      return confirmation.set_value({response.get().incarnation, response.get().lease, failure});
    }
    // The owner may have made the fork despite the failure. Nobody can use that fork, so drop it.
    self->drop(owner, id);
    confirmation.set_error(*broken);
  });
  return ref;
}

RRef Holder::fork(WireRef ref, Time deadline, Site site, std::string name) {
  if (ref.owner >= map_.size()) {
    throw invalid_argument("a reference names member {} of {}", ref.owner, map_.size());
  }
  ref.fork = 0;  // that was the sender's
  const auto made = submit(*requester_, ref.owner, {op::Fork{ref, std::move(name)}, deadline, site});
  RRef forked = track(ref.owner, ref.object, made, site);
  // The program did not ask for this fork, so flush() does not report its failure.
  state_of(fork_of(forked)->confirmation())->mark_seen();
  return forked;
}

void Holder::drop(MemberIndex owner, ForkId fork) {
  if (requester_->closed()) return;
  bool first = false;
  {
    const std::lock_guard lock(mutex_);
    first = drops_.empty();
    drops_[owner].push_back(fork);
  }
  if (!first) return;
  // An owner's drop may be one link of a chain that runs over several owners, and so does not wait.
  requester_->call_after(local_ ? Duration::zero() : kDropDelay, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->send_drops();
  });
}

void Holder::send_drops() {
  // Otherwise flush() could find the queue empty while the timer has yet to submit what it took.
  const std::lock_guard sending(sending_mutex_);
  std::unique_lock lock(mutex_);
  const auto drops = std::exchange(drops_, {});
  lock.unlock();
  for (const auto& [owner, forks] : drops) {
    for (std::span rest(forks); !rest.empty();) {
      const auto batch = rest.first(std::min(rest.size(), kMaxDropsPerRequest));
      rest = rest.subspan(batch.size());
      send_drops(owner, {batch.begin(), batch.end()});
    }
  }
}

// A drop must get through for as long as the lease lives, but one to a dead owner must not hold up every
// flush(). So flush() waits only for an attempt of one lease time, and only if the owner still answers.
void Holder::send_drops(MemberIndex owner, std::vector<ForkId> forks) {
  const Requester::Standing standing = requester_->standing(owner);
  if (standing.lease == 0) return;  // the forks ended with the lease
  const ContextScope nobodys({.observed = false});
  try {
    Submission drop{
        .operation = op::Drop{forks},
        .deadline = standing.overdue ? kNever : requester_->now() + requester_->config().hello.ttl,
        .holds_barrier = !standing.overdue,
        .is_patient = true};
    submit(*requester_, owner, std::move(drop))
        .response.on_done([weak = weak_from_this(), owner,
                           forks = std::move(forks)](const Future<Response>& done) {
          const Error* error = done.error();
          const bool late =
              error != nullptr && (error->code() == Code::kTimeout || error->code() == Code::kUnavailable);
          const auto self = late ? weak.lock() : nullptr;
          if (self) self->send_drops(owner, forks);
        });
  } catch (const Error&) {
    // The client is closed, so the owner has dropped all its forks.
  }
}

void Holder::count(Site site, std::int64_t change) {
  counters_.forks += change;
  const std::lock_guard lock(mutex_);
  const auto held = held_.try_emplace({site.file, site.line}).first;
  held->second += change;
  if (held->second == 0) held_.erase(held);
}

Site Holder::intern(const std::string& file, std::uint32_t line) {
  constexpr std::size_t kMaxFiles = 4096;
  constexpr std::size_t kLongestFile = 4096;
  const std::lock_guard lock(mutex_);
  if (file.size() > kLongestFile || (files_.size() >= kMaxFiles && !files_.contains(file))) return {};
  return {files_.insert(file).first->c_str(), line};
}

std::map<std::string, std::int64_t> Holder::held_by_site() {
  std::map<std::string, std::int64_t> by_site;
  const std::lock_guard lock(mutex_);
  for (const auto& [site, count] : held_) by_site[fmt::format("{}:{}", site.first, site.second)] += count;
  return by_site;
}

Future<> when_confirmed(const std::vector<RRef>& refs) {
  std::vector<Future<Confirmation>> confirmations;
  confirmations.reserve(refs.size());
  for (const RRef& ref : refs) confirmations.push_back(fork_of(ref)->confirmation());
  return when_all(confirmations);
}

}  // namespace tensorhold
