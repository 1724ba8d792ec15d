#include "tensorhold/rref.h"

#include "core/fail.h"
#include "core/internals.h"
#include "rref/holder/requests.h"

namespace tensorhold {

const std::shared_ptr<Fork>& fork_of(const RRef& ref) {
  if (ref.released()) throw already_closed("the reference was released");
  return detail::Internals::fork(ref);
}

const std::string& RRef::owner() const { return fork_of(*this)->holder().map().name_of(fork_->owner()); }

std::string RRef::id() const { return fork_of(*this)->object().to_string(); }

bool RRef::confirmed() const {
  const Future<Confirmation>& confirmation = fork_of(*this)->confirmation();
  return confirmation.done() && state_of(confirmation)->error() == nullptr;
}

Value RRef::to_here(const FetchOptions& options, Site site) const {
  return fork_of(*this)->holder().requester().run([&] { return start_fetch(fork_, options, site); });
}

Future<Value> RRef::to_here_async(const FetchOptions& options, Site site) const {
  return fork_of(*this)->holder().requester().watch(start_fetch(fork_, options, site));
}

Value RRef::local_value(Timeout timeout) const {
  Holder& holder = fork_of(*this)->holder();
  const WireRef ref = fork_->describe_for(holder);
  LocalObjects* const local = holder.local();
  if (local == nullptr || local->owner() != ref.owner) {
    throw invalid_argument("local_value() is for code on the owner, and the owner of {} is {}; use to_here()",
                           id(), owner())
        .at(owner(), Outcome::kNotRun);
  }
  Requester& requester = holder.requester();
  const Time deadline = requester.deadline(timeout);
  if (fork_->local()) return fork_->local()->get(until(deadline, requester.now()));
  fork_->confirmation().get(until(deadline, requester.now()));
  state_of(fork_->confirmation())->mark_seen();  // what the function threw is about to be thrown
  return local->value_of(ref).get(until(deadline, requester.now()));
}

std::string RRef::type(Timeout timeout) const {
  if (const auto& local = fork_of(*this)->local(); local && local->done()) return local->get().type_name();
  return fork_->holder().requester().run([&] { return start_fetch_type(fork_, timeout); }).as<std::string>();
}

Value RRef::call(const std::string& method, List args, const CallOptions& options, Site site) const {
  Holder& holder = fork_of(*this)->holder();
  return holder.requester().run(
      [&] { return start_call(holder, {fork_->owner(), method, fork_}, std::move(args), options, site); });
}

Future<Value> RRef::call_async(const std::string& method, List args, const CallOptions& options,
                               Site site) const {
  Holder& holder = fork_of(*this)->holder();
  return holder.requester().watch(
      start_call(holder, {fork_->owner(), method, fork_}, std::move(args), options, site, options.copy));
}

RRef RRef::remote(const std::string& method, List args, const CallOptions& options, Site site) const {
  Holder& holder = fork_of(*this)->holder();
  return start_remote(holder, {fork_->owner(), method, fork_}, std::move(args), options, site);
}

Value RRef::call(const std::string& method, List args, Site site) const {
  return call(method, std::move(args), {}, site);
}

Future<Value> RRef::call_async(const std::string& method, List args, Site site) const {
  return call_async(method, std::move(args), {}, site);
}

RRef RRef::remote(const std::string& method, List args, Site site) const {
  return remote(method, std::move(args), {}, site);
}

std::string RRef::share(const ShareOptions& options, Site site) const {
  return fork_of(*this)->holder().requester().run([&] { return start_share(fork_, options, site); });
}

}  // namespace tensorhold
