#include "tensorhold/client.h"

#include "client/admin/inspection.h"
#include "client/catalog/named.h"
#include "client/publications/publishing.h"
#include "client/publications/snapshots.h"
#include "client/sets/set_state.h"
#include "client/state.h"
#include "client/tables/row_transfer.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "rref/holder/requests.h"
#include "rref/value/leaves.h"
#include "tensor/devices.h"

namespace tensorhold {
namespace {

// A put of more than this is sent straight from the caller's memory, while the caller waits.
constexpr std::uint64_t kLargestCopiedPut = std::uint64_t{4} << 20;

// Replies lead to forks, and forks to drops.
constexpr int kSettlingRounds = 3;

DebugInfo as_debug_info(const report::DebugCounts& counts) {
  return report::from_value<DebugInfo>(report::to_value(counts));
}

bool settle(Holder& holder, Time deadline) {
  Requester& requester = holder.requester();
  for (int round = 0; round < kSettlingRounds; ++round) {
    holder.send_drops();
    if (!requester.barrier().wait_for(until(deadline, requester.now()))) return false;
  }
  return true;
}

// What close() gives the requests that are no writes.
constexpr Duration kClosingGrace = std::chrono::seconds(2);

void settle_for_close(Holder& holder, Timeout timeout) {
  Requester& requester = holder.requester();
  if (!ThreadState::current().may_wait) timeout = Duration::zero();
  // A write's callback may start another.
  for (int round = 0; !timeout && round < kSettlingRounds; ++round)
    requester.writes_barrier().wait_for(kForever);
  settle(holder, after(requester.now(), timeout.value_or(kClosingGrace)));
}

// Waits until the object exists.
RRef put_and_wait(Holder& holder, MemberIndex owner, Value value, Device device, Time deadline, Site site) {
  RRef ref;
  const Confirmation confirmation = holder.requester().run([&] {
    ref = start_put(holder, owner, std::move(value), true, deadline, site, device);
    state_of(fork_of(ref)->confirmation())->mark_seen();
    return fork_of(ref)->confirmation();
  });
  if (confirmation.failure) throw *confirmation.failure;
  return ref;
}

// A GPU that the owner lacks is a mistake in the program, and is better told at the put than at some later
// use. Trying it once with no tensor does that, and waits for no stream.
void require_gpu(Client::State& client, MemberIndex owner, Device device, Time deadline, Site site) {
  client.holder->requester().require_open();
  if (client.gpus.contains(owner, device)) return;
  put_and_wait(*client.holder, owner, {}, device, deadline, site);
  client.gpus.add(owner, device);
}

ParameterSet noting_its_gpus(Client::State& client, ParameterSet set) {
  const ParameterSet::State& state = *state_of(set);
  if (state.spec.device.is_host()) return set;
  for (const PartitionId partition : state.partitions) {
    client.gpus.add(client.holder->map().head_of(partition), state.spec.device);
  }
  return set;
}

}  // namespace

const std::string& Client::name() const { return state_->holder->requester().config().hello.holder; }

const std::vector<Member>& Client::members() const { return state_->holder->map().members(); }

bool Client::closed() const { return state_->holder->requester().closed(); }

Tensor Client::empty(Shape shape, DType dtype) const {
  const Requester& requester = state_->holder->requester();
  requester.require_open();
  const std::size_t bytes = static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
  const auto array = bytes > 0 && requester.config().reach ? state_->arrays.allocate(bytes) : nullptr;
  return array ? Tensor(array, 0, dtype, std::move(shape)) : Tensor::empty(std::move(shape), dtype);
}

// --- References ---

RRef Client::put(Value value, const PutOptions& options, Site site) const {
  Holder& holder = *state_->holder;
  const MemberIndex owner = options.on.empty() ? holder.map().running_in_turn(state_->next_put++)
                                               : holder.map().index_of(options.on);
  const Time deadline = holder.requester().deadline(options.timeout);
  const bool may_wait = ThreadState::current().may_wait;
  if (may_wait && !options.device.is_host()) require_gpu(*state_, owner, options.device, deadline, site);
  // What is on a GPU is copied to the host in any case, in its stream's order.
  if (may_wait && bytes_of(value) - gpu_bytes_of(value) > kLargestCopiedPut) {
    return put_and_wait(holder, owner, std::move(value), options.device, deadline, site);
  }
  return start_put(holder, owner, std::move(value), false, deadline, site, options.device);
}

RRef Client::remote(const std::string& owner, const std::string& function, List args,
                    const CallOptions& options, Site site) const {
  Holder& holder = *state_->holder;
  return start_remote(holder, {holder.map().index_of(owner), function}, std::move(args), options, site);
}

Value Client::call(const std::string& owner, const std::string& function, List args,
                   const CallOptions& options, Site site) const {
  Holder& holder = *state_->holder;
  return holder.requester().run([&] {
    return start_call(holder, {holder.map().index_of(owner), function}, std::move(args), options, site);
  });
}

Future<Value> Client::call_async(const std::string& owner, const std::string& function, List args,
                                 const CallOptions& options, Site site) const {
  Holder& holder = *state_->holder;
  return holder.requester().watch(start_call(holder, {holder.map().index_of(owner), function},
                                             std::move(args), options, site, options.copy));
}

RRef Client::adopt(const std::string& ticket, Timeout timeout, Site site) const {
  return state_->holder->requester().run([&] { return start_adopt(*state_->holder, ticket, timeout, site); });
}

void Client::bind(const std::string& name, const RRef& ref, Timeout timeout, Site site) const {
  state_->holder->requester().run([&] { return start_bind(*state_->holder, name, ref, timeout, site); });
}

RRef Client::lookup(const std::string& name, Timeout timeout, Site site) const {
  return state_->holder->requester().run([&] { return start_lookup(*state_->holder, name, timeout, site); });
}

void Client::barrier(const std::string& name, int parties, Timeout timeout) const {
  check_name("a barrier's name", name);
  if (parties < 1)
    throw invalid_argument("barrier '{}' needs at least 1 party, not {}", printable(name), parties);
  Requester& requester = state_->holder->requester();
  requester.run([&] {
    return state_->holder->router()
        .submit(0, {.operation = op::Barrier{name, static_cast<std::uint32_t>(parties)},
                    .deadline = requester.deadline(timeout),
                    .advice = "not all of its parties have come"})
        .response;
  });
}

// --- Named objects ---

ParameterSet Client::parameters(const std::string& name, const Tensors& init,
                                const ParameterOptions& options) const {
  return noting_its_gpus(*state_, state_->holder->requester().run(
                                      [&] { return open_set(state_->holder, name, init, options); }));
}

ParameterSet Client::parameters(const std::string& name, const ParameterOptions& options) const {
  return noting_its_gpus(*state_, state_->holder->requester().run(
                                      [&] { return open_set(state_->holder, name, std::nullopt, options); }));
}

Table Client::table(const std::string& name, const TableOptions& options) const {
  return state_->holder->requester().run([&] { return open_table(state_->holder, name, options); });
}

std::vector<Tensor> Client::pull_many(const std::vector<TablePull>& pulls,
                                      const PullManyOptions& options) const {
  return state_->holder->requester().run([&] { return start_row_pull(*state_->holder, pulls, options); });
}

Future<std::vector<Tensor>> Client::pull_many_async(const std::vector<TablePull>& pulls,
                                                    const PullManyOptions& options) const {
  return state_->holder->requester().watch(start_row_pull(*state_->holder, pulls, options));
}

void Client::push_many(const std::vector<TablePush>& pushes, Timeout timeout) const {
  state_->holder->requester().run([&] { return start_row_push(*state_->holder, pushes, timeout); });
}

Future<> Client::push_many_async(const std::vector<TablePush>& pushes, Timeout timeout) const {
  return state_->holder->requester().watch(start_row_push(*state_->holder, pushes, timeout));
}

std::int64_t Client::publish(const std::string& name, const Tensors& tensors, const PublishOptions& options,
                             Site site) const {
  return state_->holder->requester().run(
      [&] { return start_publish(*state_, name, tensors, options, site); });
}

Future<std::int64_t> Client::publish_async(const std::string& name, const Tensors& tensors,
                                           const PublishOptions& options, Site site) const {
  return state_->holder->requester().watch(start_publish_async(*state_, name, tensors, options, site));
}

std::optional<Snapshot> Client::latest(const std::string& name, const LatestOptions& options,
                                       Site site) const {
  await_publishing(*state_, name, options.timeout == Duration::zero() ? Timeout() : options.timeout);
  return state_->holder->requester().run([&] { return start_latest(*state_, name, options, site); });
}

Future<std::optional<Snapshot>> Client::latest_async(const std::string& name, const LatestOptions& options,
                                                     Site site) const {
  const Future<std::optional<Snapshot>> found = start_latest(*state_, name, options, site);
  if (options.newer_than)
    state_of(found)->mark_seen();  // a wait that nobody cares for any more is no failure
  return state_->holder->requester().watch(found);
}

Snapshot Client::snapshot(const std::string& name, std::int64_t version, Timeout timeout, Site site) const {
  await_publishing(*state_, name, timeout);
  return state_->holder->requester()
      .run([&] { return start_snapshot(*state_, name, version, timeout, site); })
      .value();
}

void Client::drop(const std::string& name, Timeout timeout) const {
  await_publishing(*state_, name, timeout);
  state_->holder->requester().run([&] { return drop_name(state_->holder, name, timeout); });
}

// --- Looking inside ---

DebugInfo Client::debug_info() const {
  const Requester& requester = state_->holder->requester();
  requester.require_open();
  const Holder::Counters& counters = state_->holder->counters();
  return as_debug_info({.num_forks = static_cast<std::uint64_t>(counters.forks),
                        .num_pending_users = static_cast<std::uint64_t>(counters.pending_users),
                        .num_pending_children = static_cast<std::uint64_t>(counters.pending_children),
                        .num_pending_futures = static_cast<std::uint64_t>(counters.pending_futures),
                        .num_leases = requester.lease_count(),
                        .agent = {.client_active_calls = requester.pending_count()}});
}

DebugInfo Client::debug_info(const std::string& owner, Timeout timeout) const {
  Holder& holder = *state_->holder;
  return report::from_value<DebugInfo>(holder.requester().run([&] {
    return ask_for_report(holder, holder.map().index_of(owner), report::DebugInfoQuery(), timeout).reply;
  }));
}

std::string Client::serve_metrics(const std::string& listen) const {
  return state_->metrics.serve(listen, state_->holder);
}

Future<Value> Client::inspect(const std::string& owner, const std::string& topic, Dict arguments,
                              Timeout timeout) const {
  return state_->holder->requester().watch(start_inspect(
      *state_->holder, state_->holder->map().index_of(owner), topic, std::move(arguments), timeout));
}

Future<std::int64_t> Client::revoke(const std::string& owner, const std::string& holder,
                                    Timeout timeout) const {
  check_name("a holder", holder);
  Requester& requester = state_->holder->requester();
  const auto asked = submit(requester, state_->holder->map().index_of(owner),
                            {op::Revoke{holder}, requester.deadline(timeout)});
  return state_->holder->requester().watch(asked.response.then([](const Future<Response>& done) {
    return static_cast<std::int64_t>(done.get().as<result::Number>());
  }));
}

Future<> Client::record(const std::string& owner, Duration span, std::shared_ptr<Trace> trace) const {
  Requester& requester = state_->holder->requester();
  if (span < Duration::zero()) throw invalid_argument("cannot record for a negative time");
  const ContextScope traced({.trace = std::move(trace)});
  const auto asked = submit(requester, state_->holder->map().index_of(owner),
                            {op::RecordSpans{span}, after(requester.deadline({}), span)});
  return state_->holder->requester().watch(
      asked.response.then([](const Future<Response>& done) { done.get(); }));
}

// --- Ending ---

void Client::flush(Timeout timeout) const {
  Holder& holder = *state_->holder;
  Requester& requester = holder.requester();
  requester.require_open();
  ThreadState::current().require_may_wait();
  const Time deadline = requester.deadline(timeout);
  const bool settled = settle(holder, deadline);
  if (const Failures unseen = requester.take_unseen(); !unseen.errors.empty())
    throw Error(unseen.errors.front());
  if (const std::optional<Error> error = take_device_error()) throw *error;
  if (settled) state_->gpus.throw_fault(holder, deadline);
  if (!settled) {
    throw timed_out("flush: {} requests are still unfinished; they go on until their own deadlines",
                    requester.pending_count())
        .at("", Outcome::kUnknown);
  }
}

CloseReport Client::close(Timeout timeout) const {
  Holder& holder = *state_->holder;
  if (holder.requester().closed()) return {};
  std::exception_ptr interruption;
  try {
    settle_for_close(holder, timeout);
  } catch (...) {
    interruption = std::current_exception();
  }

  const InterruptScope undisturbed(nullptr);
  CloseReport report;
  for (const auto& [site, count] : holder.held_by_site()) report.held.push_back({site, count});
  report.unseen = holder.requester().shut_down(Duration::zero(), Requester::Ending::kAsked);
  state_->metrics.stop();
  if (interruption) std::rethrow_exception(interruption);
  return report;
}

void close_at_exit(Holder& holder, Duration grace) {
  settle_for_close(holder, grace);
  holder.requester().shut_down(Duration::zero(), Requester::Ending::kImplied);
}

}  // namespace tensorhold
