// A client's requests to all owners: the sessions behind one lock.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/async/executor.h"
#include "core/async/thread_state.h"
#include "core/clock.h"
#include "core/integers.h"
#include "core/internals.h"
#include "core/process.h"
#include "tensorhold/future.h"
#include "transport/message.h"
#include "transport/payload/region_exporter.h"
#include "transport/payload/shared_arrays.h"
#include "transport/session/pending.h"
#include "transport/session/unseen_errors.h"

namespace tensorhold {

// A client's way to the owners: ZeroMQ, or a simulation. It may lose any message. It hands what
// arrives to Requester::on_messages(), and calls on_tick() when that is due.
class Dialer {
 public:
  virtual ~Dialer() = default;

  // These are called under the requester's lock, so they neither wait nor call back.
  virtual void locate(MemberIndex owner, const std::string& address) = 0;  // "" if it has none
  virtual void send(MemberIndex owner, std::span<const Message> messages) = 0;
  virtual void redial(MemberIndex owner) = 0;
  virtual void wake() = 0;  // a tick is due sooner than on_tick() last said

  // A caller is about to wait for `future`, and lends its thread: if that receives the reply itself, no
  // other has to wake it. This may return at any time, and does within milliseconds. A caller that is
  // `pipelined` is likely to be back at once, so later replies may be left to it. See Note [Batching].
  virtual void lend_thread(detail::FutureCore& future, bool pipelined) = 0;

  // After this, it calls the requester no more.
  virtual void stop() = 0;
};

// Thread-safe. Futures complete on the dialer's thread or on one that waits for a request, never under a
// lock.
class Requester final : public detail::Completer, public std::enable_shared_from_this<Requester> {
 public:
  struct Config {
    Hello hello;  // all but member, partition and term
    std::shared_ptr<Roster> roster;
    Duration timeout{};
    FlowLimits limits;
    std::function<void(const Error&)> warn_of_rollback;     // if there is none, a rollback fails a request
    RegionExporter::Reach reach;                            // if there is none, no memory is shared
    std::function<void(const std::string&)> report_unseen;  // what failed unseen, at the end
    std::map<std::string, std::string> detours;  // listed addresses, and what to dial in their place
    Duration give_up_after = kForever;           // of an owner's silence
  };

  Requester(Config config, std::shared_ptr<const Clock> clock, std::unique_ptr<Dialer> dialer);
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;
  ~Requester() override;

  const Config& config() const { return config_; }
  Time now() const { return clock_->now(); }
  BufferPool& pool() { return pool_; }

  // As good as a random one, but the same in each run of a simulation.
  std::uint64_t fresh_id() { return mixed(config_.hello.origin + ++fresh_ids_); }

  // At least `bytes`, for a payload or a sink that the client itself puts together or takes apart. If it can,
  // it gives memory that the owners on this host use in place.
  std::shared_ptr<Storage> allocate_staging(std::size_t bytes);

  UnseenErrors& unseen_errors() { return *unseen_errors_; }

  // When a call that starts now must end, given the client's default and the call context.
  Time deadline(Timeout timeout) const;

  // Takes the requests of one call, each with its `to` set: all of them or, throwing kClosed, none. They
  // get consecutive ids, so all owners admit a client's calls in one order. Gives the first id, which is the
  // call's number. Never waits.
  RequestId submit(std::span<std::unique_ptr<OutgoingRequest>> requests);

  // Gives up the requests of that call that are unfinished.
  void abandon_call(RequestId call);

  // Asks the owners to do so. Their replies still come, and say what has run.
  void call_off(RequestId call);

  // Waits while too much is pending for `to`; where waiting is forbidden, throws kResourceExhausted.
  void await_room(Destination to, Time deadline);

  // Gives back the new future of an `_async` call. flush() reports its failure if nobody else sees that, and
  // a thread that waits for it receives the reply itself.
  template <class T>
  Future<T> watch(Future<T> future) {
    state_of(future)->set_completer(weak_from_this());
    unseen_errors_->watch(*state_of(future));
    return future;
  }

  // Calls `start`, and waits for the future that it gives. If the wait is interrupted, the requests
  // made under it are given up first, so that nothing touches the caller's buffers afterwards.
  template <class F>
  auto run(F start) -> typename std::invoke_result_t<F&>::Type {
    const ContextScope scope(interruptible_context());
    auto future = start();
    wait(*state_of(future));
    return take_result(std::move(future));
  }

  // Completes when the requests so far have finished and their callbacks have run. Requests that a
  // thread waits for in run() do not count.
  Future<> barrier();

  // The same for the writes among them. Calls of functions count, unless they have no deadline: those may be
  // meant never to end.
  Future<> writes_barrier();

  // Both barriers also wait until the result is dropped. It is for a write of many steps.
  std::shared_ptr<void> hold_barriers();

  // A rollback that has failed a request, and that nobody has seen. It then counts as seen, as do those of
  // other owners.
  std::optional<Error> take_unseen_rollback();

  // That, and then the other failures that nobody has seen.
  Failures take_unseen();

  // Runs `task` on the dialer's thread, a little later, unless the requester is closed first.
  void call_after(Duration delay, Task task);

  // Fails every request, and ends the leases. The future completes when the owners have confirmed it.
  Future<> close();

  // Whether the program asked for the end. If it only exited, or let go of the client, then the reads that
  // this gives up are no failure to report.
  enum class Ending : std::uint8_t { kAsked, kImplied };

  // Waits up to `grace` for barrier(), briefly for close(), and stops the dialer; where waiting is forbidden,
  // it only closes. Reports what failed unseen, and gives the first of that. Harmless to repeat.
  std::optional<Error> shut_down(Duration grace, Ending ending);

  bool inherited() const { return stamp_.inherited(); }
  bool closed() const { return closed_ || inherited(); }
  void require_open() const;

  struct Standing {
    LeaseId lease = 0;     // or none
    bool overdue = false;  // the owner has not renewed it for most of its time
    HistoryId history = 0;
    Duration silence{};  // since the first question that the owner has not answered
  };
  Standing standing(Destination to) const;
  std::size_t pending_count() const;
  std::size_t lease_count() const;

  // For whoever else updates the roster.
  void follow_roster();

  // --- For the dialer ---

  void on_messages(MemberIndex owner, std::span<const Message> messages);
  void on_denied(MemberIndex owner, const Error& denial);
  Time on_tick();  // gives the time of the next
  void renew();    // runs no callback, so a thread of its own can always call it in time

 private:
  struct Lane;
  struct Locked;
  class Step;

  void prepare(OutgoingRequest& request) const;
  CallContext interruptible_context() const;
  void wait(detail::FutureCore& future);
  void lend_thread(detail::FutureCore& future) override;
  std::optional<Error> report_unseen(bool given_up_too);
  void forget(Destination to, LeaseId lease, RequestId id);
  void resume_after(const Future<>& awaited, std::size_t lane);

  // In requester_lanes.cpp.
  void follow_roster(Step& step);
  Lane* lane_for(MemberIndex owner, const Message& message, Step& step);
  void scout(Step& step);

  const Config config_;
  const std::shared_ptr<const Clock> clock_;
  const ProcessStamp stamp_;
  BufferPool pool_;
  BufferPool shared_pool_{staging_arrays()};
  std::atomic<bool> shares_memory_ = false;  // some owner has attached a region
  std::atomic<bool> closed_ = false;
  std::atomic<std::uint64_t> fresh_ids_ = 0;
  const std::shared_ptr<UnseenErrors> unseen_errors_ = std::make_shared<UnseenErrors>();
  std::unique_ptr<Locked> locked_;
  std::unique_ptr<Dialer> dialer_;
};

}  // namespace tensorhold
