#include "services/functions/calls.h"

#include <algorithm>
#include <set>

#include "core/async/coroutine.h"
#include "core/async/thread_state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/recycling.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "rref/holder/requests.h"
#include "rref/value/expansion.h"
#include "rref/value/leaves.h"
#include "rref/value/packing.h"
#include "tensor/devices.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

template <class Map>
std::vector<std::string> names_in(const Map& functions) {
  std::vector<std::string> names;
  names.reserve(functions.size());
  for (const auto& [name, function] : functions) names.push_back(name);
  return names;
}

std::shared_ptr<const Function> find_method(const Value& target, const std::string& name) {
  if (name.starts_with('_')) {
    throw invalid_argument("methods whose names start with '_' cannot be called from outside");
  }
  const auto* hosted = target.get_if<Hosted>();
  if (hosted == nullptr) {
    throw not_found("there is no method '{}': the object is a plain {}, so fetch it with to_here",
                    printable(name), target.type_name());
  }
  const auto& methods = hosted->type->methods;
  if (const auto found = methods.find(name); found != methods.end()) return {hosted->type, &found->second};
  const std::vector<std::string> names = names_in(methods);
  throw not_found("{} has no method '{}'; it has {}{}", printable(hosted->type->name), printable(name),
                  names.empty() ? "none" : quoted_list(names), did_you_mean(name, names));
}

// The references that `function` takes as their values.
std::vector<Value*> by_value_references(const Function& function, Invocation& invocation) {
  std::vector<Value*> found;
  const auto search = [&](Value& argument, auto parameter) {
    if (parameter == function.parameters.end() || !parameter->by_value) return;
    for_each_leaf(argument, [&](Value& leaf) {
      if (leaf.get_if<RRef>() != nullptr) found.push_back(&leaf);
    });
  };
  for (std::size_t i = 0; i < std::min(invocation.args.size(), function.parameters.size()); ++i) {
    search(invocation.args[i], function.parameters.begin() + static_cast<std::ptrdiff_t>(i));
  }
  for (auto& [name, argument] : invocation.kwargs) {
    search(argument, std::ranges::find(function.parameters, name, &Parameter::name));
  }
  return found;
}

std::vector<Future<>> readiness_of(const std::vector<Permit>& turns) {
  std::vector<Future<>> events;
  events.reserve(turns.size());
  for (const Permit& turn : turns) events.push_back(turn.ready());
  return events;
}

Error unsendable(const Error& why) {
  if (why.code() == Code::kResourceExhausted) return why.at("", Outcome::kRan);
  return Error::remote({.type = std::string(name_of(why.code())),
                        .text = fmt::format("its result cannot be sent: {}", why.what())});
}

// A result as it is kept or sent: cut off from whatever may go on changing its tensors.
Value sealed(Value result) {
  try {
    for_each_leaf(result, [](Value& leaf) {
      if (auto* tensor = std::get_if<Tensor>(&leaf.variant())) *tensor = std::move(*tensor).snapshot();
    });
  } catch (const Error& why) {
    throw unsendable(why);
  }
  return result;
}

}  // namespace

// A call on its way to run. Once handed to an executor, it is that thread's alone.
struct Calls::Job {
  HostPtr host;
  std::shared_ptr<const Launcher> launcher;
  Client client;
  IncomingPtr incoming;
  Future<> given_up;
  std::shared_ptr<const Function> function;
  Invocation invocation;
  std::vector<Permit> turns;
  Time queued;

  void require_wanted() const {
    incoming->require_in_time(host->now());
    if (given_up.done()) throw already_closed("the call was given up before it could start");
  }

  Future<Value> run() {
    const std::vector<Permit> held = std::move(turns);
    require_wanted();
    const Time start = host->now();
    const ContextScope context({incoming->deadline, incoming->trace, incoming->request().observed});
    Future<Value> result = [&] {
      Invocation arguments = std::move(invocation);
      return launcher->launch(*function, arguments, !held.empty());
    }();
    incoming->note(host->name(), "queued", queued, start);
    incoming->note(host->name(), "running", start, host->now());
    // With the arguments gone and the future ours alone, fresh tensors are sealed without a copy.
    if (result.done() && result.error() == nullptr && state_of(result).use_count() == 1) {
      return ready_future(sealed(std::move(*state_of(result)->value)));
    }
    return result.then([](const Future<Value>& done) {
      if (const Error* error = done.error();
          error != nullptr && error->code() == Code::kClosed && error->owner().empty()) {
        throw Error::remote({"Closed", "the function ran, but dropped the future that it returned", ""});
      }
      return sealed(done.get());
    });
  }
};

Calls::Calls(HostPtr host, References& references, Client client, std::shared_ptr<const Registry> registry)
    : host_(std::move(host)),
      references_(references),
      client_(std::move(client)),
      registry_(std::move(registry)),
      launcher_(std::make_shared<const Launcher>(host_->gpus)),
      order_(host_->loop),
      turns_(host_->loop) {}

Future<Answer> Calls::serve(IncomingPtr incoming, const op::Call& call) {
  if (!call.keep_result) return send_back(std::move(incoming), call);
  // Others may hold the result, so it is wanted for as long as the object is, whatever becomes of the caller.
  return references_.create(
      incoming, [this, incoming, &call](const Future<>& freed) { return run(incoming, call, freed); });
}

Future<Answer> Calls::send_back(IncomingPtr incoming, const op::Call& call) {
  const Future<Value> running = run(incoming, call, incoming->when_abandoned());
  const Value result = co_await on(host_->loop, running);
  try {
    co_return references_.answer_with(result);
  } catch (const Error& why) {
    throw unsendable(why);
  }
}

Future<Value> Calls::run(IncomingPtr incoming, const op::Call& call, Future<> given_up) {
  if (!call.keep_result) incoming->backlog->require_room();
  const auto job =
      make_recycled<Job>(Job{host_, launcher_, client_, std::move(incoming), std::move(given_up)});
  const Future<> prepared = prepare(job, call);
  try {
    co_await on(host_->loop, prepared);
  } catch (const Error& error) {
    throw error.at(error.owner(), Outcome::kNotRun);
  }

  const std::shared_ptr<const Function> function = job->function;
  Promise<Value> promise;
  const Future<Value> result = promise.future();
  Task task = [job, promise = std::move(promise)] {
    const PoolStreams streams;
    promise.set_from([&job] { return job->run(); });
  };
  // Even a quick one may call a GPU's driver, which the loop must not.
  if (function->is_quick && devices_in_use().empty() && function->is_quick(job->invocation)) {
    task();
  } else if (function->executor) {
    ThreadState::current().party = job->incoming->client->lease;
    function->executor(std::move(task));
    ThreadState::current().party = 0;
  } else {
    host_->workers->post_for(job->incoming->client->lease, std::move(task));
  }
  co_return co_await on(host_->loop, result);
}

// See Note [Turns].
Future<> Calls::prepare(std::shared_ptr<Job> job, const op::Call& call) {
  const IncomingRequest& incoming = *job->incoming;
  job->queued = incoming.admitted;
  if (!call.target) job->function = find_function(call.function);
  const std::vector<RRef> refs = unpack_arguments(*job, call);
  if (refs.empty()) co_return;

  const bool starts_at_once = job->function && job->function->starts_at_once;
  std::vector<Permit> order = starts_at_once ? std::vector<Permit>() : join_order(*job, refs);
  Future<> ready = await_references(*job, refs, !starts_at_once);
  co_await on(host_->loop, ready);

  Handed handed;
  if (call.target) {
    const Future<Value>& target = *fork_of(refs.front())->local();
    job->function = find_method(target.get(), call.function);
    job->invocation.self = target.get().as<Hosted>();
    handed.emplace(call.target->object, target);
  }
  ready = replace_by_values(*job, handed);
  co_await on(host_->loop, ready);
  job->queued = host_->now();
  incoming.note(host_->name(), "waiting for references", incoming.admitted, job->queued);

  ready = await(*job, readiness_of(order));
  co_await on(host_->loop, ready);
  join_turns(*job, handed);
  order.clear();
  ready = await(*job, readiness_of(job->turns));
  co_await on(host_->loop, ready);
}

// Until all are confirmed, and with `objects_too` until this owner's own are finished. Fails as the first of
// them did.
Future<> Calls::await_references(const Job& job, const std::vector<RRef>& refs, bool objects_too) {
  std::vector<Future<>> events = {when_confirmed(refs)};
  for (const RRef& ref : refs) {
    const std::optional<Future<Value>>& local = fork_of(ref)->local();
    if (objects_too && local && !local->done()) events.push_back(completion_of(*local));
  }
  const Future<> ready = await(job, std::move(events));
  co_await on(host_->loop, ready);
  for (const RRef& ref : refs) {
    fork_of(ref)->confirmation().get();
    if (const auto& local = fork_of(ref)->local(); objects_too && local) local->get();
  }
}

// Puts values in place of the references that the function takes by value, fetching other owners'.
Future<> Calls::replace_by_values(Job& job, Handed& handed) {
  const std::vector<Value*> slots = by_value_references(*job.function, job.invocation);
  std::vector<Future<>> events;
  for (const Value* slot : slots) {
    const std::shared_ptr<Fork>& fork = fork_of(slot->as<RRef>());
    if (handed.contains(fork->object())) continue;
    const FetchOptions options{std::nullopt, until(job.incoming->deadline, host_->now())};
    const Future<Value> value = fork->local() ? contents_of(*fork->local()) : start_fetch(fork, options, {});
    handed.emplace(fork->object(), value);
    if (!value.done()) events.push_back(completion_of(value));
  }
  const Future<> ready = await(job, std::move(events));
  co_await on(host_->loop, ready);
  const auto value_for = [&](const Value* slot) -> const Value& {
    return handed.at(fork_of(slot->as<RRef>())->object()).get();
  };
  if (slots.size() > 1) {
    Expansion expansion;
    for (const Value* slot : slots) expansion.add_copy_of(value_for(slot));
  }
  for (Value* slot : slots) *slot = value_for(slot);
}

// Completes when all of `events` have, or fails as soon as the call is given up.
Future<> Calls::await(const Job& job, std::vector<Future<>> events) {
  if (std::ranges::all_of(events, &Future<>::done)) co_return;
  const Future<> news = first_of(when_all(events), job.given_up);
  ++references_.holder()->counters().pending_futures;
  co_await on(host_->loop, news);
  --references_.holder()->counters().pending_futures;
  job.require_wanted();
}

// Gives every reference that the call brings, with a method's target first.
std::vector<RRef> Calls::unpack_arguments(Job& job, const op::Call& call) {
  std::vector<RRef> refs;
  const auto import = [&](const WireRef& ref) {
    return refs.emplace_back(references_.import(*job.incoming, ref));
  };
  if (call.target && call.target->owner != host_->self) {
    throw invalid_argument("the method's object is on another owner");
  }
  if (call.target) import(*call.target);

  Value arguments = unpack(call.arguments, std::move(job.incoming->data), import, kArgumentWrapping);
  auto* pair = std::get_if<Tuple>(&arguments.variant());
  auto* args =
      pair != nullptr && pair->items.size() == 2 ? std::get_if<List>(&pair->items[0].variant()) : nullptr;
  auto* kwargs = args != nullptr ? std::get_if<Dict>(&pair->items[1].variant()) : nullptr;
  if (kwargs == nullptr) throw invalid_argument("the arguments are not a list and a dict");
  job.invocation = {&job.client, {}, std::move(*args), std::move(*kwargs), call.keep_result};
  return refs;
}

std::shared_ptr<const Function> Calls::find_function(const std::string& name) const {
  const Registry::Functions& functions = registry_->functions();
  if (const auto found = functions.find(name); found != functions.end()) return {registry_, &found->second};
  constexpr std::size_t kShown = 24;
  std::string known;
  std::size_t count = 0;
  for (const auto& [other, function] : functions) {
    if (++count <= kShown) known += "\n  " + printable(function.signature);
  }
  if (count > kShown) known += "\n  and more, which `psctl functions` lists";
  const std::string hint = did_you_mean(name, names_in(functions));
  throw not_found("there is no function '{}'{} The functions here are:{}", printable(name),
                  hint.empty() ? "." : hint, known);
}

std::vector<Permit> Calls::join_order(const Job& job, const std::vector<RRef>& refs) {
  std::set<ObjectId> changeable;
  for (const RRef& ref : refs) {
    const std::optional<Future<Value>>& local = fork_of(ref)->local();
    if (local &&
        (!local->done() || (local->error() == nullptr && local->get().get_if<Hosted>() != nullptr))) {
      changeable.insert(fork_of(ref)->object());
    }
  }
  std::vector<Permit> order;
  order.reserve(changeable.size());
  for (const ObjectId& id : changeable) order.push_back(order_.join({job.incoming->client->lease, id}));
  return order;
}

void Calls::join_turns(Job& job, const Handed& objects) {
  std::set<const void*> joined;
  for (const auto& [id, value] : objects) {
    for_each_leaf(value.get(), [&](const Value& leaf) {
      const auto* hosted = leaf.get_if<Hosted>();
      if (hosted != nullptr && joined.insert(hosted->instance.get()).second) {
        job.turns.push_back(turns_.join(hosted->instance.get()));
      }
    });
  }
}

}  // namespace tensorhold
