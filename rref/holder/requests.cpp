#include "rref/holder/requests.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "rref/holder/holder.h"
#include "rref/holder/ticket.h"
#include "rref/value/leaves.h"
#include "rref/value/packing.h"
#include "tensor/devices.h"

namespace tensorhold {
namespace {

// A value that is on its way here.
struct Expected {
  std::shared_ptr<Holder> holder;
  Future<Response> response;
  Time deadline;
  Site site;
  Pins pins;
  std::shared_ptr<Fork> source;  // of a fetch
  std::optional<Tensor> out;
  Device device;
};

Value check_out(const Response& response, const Tensor& out) {
  const auto& nodes = response.as<WireValue>();
  const auto* array = nodes.size() == 1 ? std::get_if<node::Array>(nodes.data()) : nullptr;
  if (array == nullptr) throw invalid_argument("out= was given, but the value is not a tensor");
  if (array->dtype != out.dtype() || array->shape != out.shape() ||
      (out.size() > 0 && !response.filled_sink)) {
    throw invalid_argument("out= is {} {}, but the value is {} {}", name_of(out.dtype()),
                           to_string(out.shape()), name_of(array->dtype), to_string(array->shape));
  }
  return out;
}

// The coroutine holds everything in locals, which are released before the caller sees the result.
Future<Value> receive(Expected given) {
  const Expected expected = std::move(given);
  Holder& holder = *expected.holder;
  const Future<Confirmation>* const source = expected.source ? &expected.source->confirmation() : nullptr;
  try {
    co_await expected.response;
  } catch (const Error& error) {
    expected.pins.on_failure(error);
    if (expected.source) expected.source->on_failed_use(error);
    // If the fork was never made, its error explains the failure better.
    if (source != nullptr && source->error() != nullptr) throw *source->error();
    throw;
  }
  const Response response = std::move(*state_of(expected.response)->value);
  // The value can arrive just before the confirmation.
  if (source != nullptr) co_await *source;
  if (expected.out) co_return check_out(response, *expected.out);

  std::vector<RRef> refs;
  Value value = unpack(response.as<WireValue>(), response.data, [&](const WireRef& ref) {
    return refs.emplace_back(holder.fork(ref, expected.deadline, expected.site));
  });
  if (!expected.device.is_host()) move_tensors(value, expected.device);
  if (!refs.empty()) {
    // Until then the response's receipt keeps the sender's pins. See Note [Pins].
    const Future<> confirmed = when_confirmed(refs);
    ++holder.counters().pending_futures;
    co_await confirmed;
    --holder.counters().pending_futures;
  }
  co_return value;
}

Future<Value> ask(Holder& holder, Destination to, Submission&& submission, Pins pins = {},
                  std::shared_ptr<Fork> source = nullptr, std::optional<Tensor> out = std::nullopt) {
  const Time deadline = submission.deadline;
  const Site site = submission.site;
  const Device device = submission.device;
  holder.requester().await_room(to, deadline);
  if (submission.copied) submission.payload.snapshot();
  Future<Response> response = submit(holder.requester(), to, std::move(submission)).response;
  return receive({holder.shared_from_this(), std::move(response), deadline, site, std::move(pins),
                  std::move(source), std::move(out), device});
}

RRef create(Holder& holder, MemberIndex owner, Submission&& submission, Pins pins) {
  Requester& requester = holder.requester();
  const Site site = submission.site;
  requester.await_room(owner, submission.deadline);
  if (submission.copied) submission.payload.snapshot();
  submission.unhurried = submission.copied;
  const auto made = submit(requester, owner, std::move(submission));
  return holder.track(owner, {requester.config().hello.origin, made.id}, made, site,
                      pins.empty() ? nullptr : std::make_shared<Pins>(std::move(pins)));
}

std::pair<Submission, Pins> prepare_call(Holder& holder, const Callee& callee, List args,
                                         const CallOptions& options, Site site, bool keep_result) {
  holder.requester().require_open();
  check_name(callee.target ? "a method's name" : "a function's name", callee.function);
  Tuple arguments;
  arguments.items.reserve(2);
  arguments.items.emplace_back(std::move(args));
  arguments.items.emplace_back(options.kwargs);
  Packed packed = pack(std::move(arguments), holder, kArgumentWrapping);
  op::Call call{callee.function, std::nullopt, std::move(packed.nodes), keep_result};
  if (callee.target) {
    call.target = callee.target->describe_for(holder);
    packed.pins.add(callee.target);
  }
  return {Submission{.operation = std::move(call),
                     .deadline = holder.requester().deadline(options.timeout),
                     .site = site,
                     .payload = std::move(packed.payload),
                     .copied = keep_result},
          std::move(packed.pins)};
}

}  // namespace

Future<Value> request_value(Holder& holder, PartitionId partition, Submission submission) {
  const Time deadline = submission.deadline;
  const Site site = submission.site;
  holder.router().await_room(partition, deadline);
  Future<Response> response = holder.router().submit(partition, std::move(submission)).response;
  return receive({holder.shared_from_this(), std::move(response), deadline, site});
}

Future<Value> start_inspect(Holder& holder, Destination to, const std::string& topic, Dict arguments,
                            Timeout timeout) {
  Packed packed = pack(std::move(arguments), holder);
  packed.payload.snapshot();
  return ask(holder, to,
             {op::Inspect{topic, std::move(packed.nodes), to.is_partition},
              holder.requester().deadline(timeout),
              {},
              std::move(packed.payload)});
}

RRef start_put(Holder& holder, MemberIndex owner, Value value, bool borrow, Time deadline, Site site,
               Device device) {
  holder.requester().require_open();
  Packed packed = pack(std::exchange(value, {}), holder);
  return create(holder, owner,
                {op::Put{std::move(packed.nodes), device}, deadline, site, std::move(packed.payload),
                 std::nullopt, !borrow},
                std::move(packed.pins));
}

RRef start_remote(Holder& holder, const Callee& callee, List args, const CallOptions& options, Site site) {
  auto [submission, pins] = prepare_call(holder, callee, std::move(args), options, site, true);
  return create(holder, callee.owner, std::move(submission), std::move(pins));
}

Future<Value> start_call(Holder& holder, const Callee& callee, List args, const CallOptions& options,
                         Site site, bool copy) {
  auto [submission, pins] = prepare_call(holder, callee, std::move(args), options, site, false);
  submission.copied = copy;
  return ask(holder, callee.owner, std::move(submission), std::move(pins));
}

Future<Value> start_fetch(const std::shared_ptr<Fork>& fork, const FetchOptions& options, Site site) {
  Holder& holder = fork->holder();
  Submission submission{op::Fetch{fork->describe_for(holder)}, holder.requester().deadline(options.timeout),
                        site};
  if (options.out) {
    if (!options.out->writable()) throw invalid_argument("out= is read-only");
    if (options.device && *options.device != options.out->device()) {
      throw invalid_argument("out= is on {}, but device= is {}", options.out->device().to_string(),
                             options.device->to_string());
    }
    submission.sink.emplace().add(*options.out);
  } else if (options.device) {
    require_device(submission.device = *options.device);
  }
  return ask(holder, fork->owner(), std::move(submission), {}, fork, options.out);
}

Future<Value> start_fetch_type(const std::shared_ptr<Fork>& fork, Timeout timeout) {
  Holder& holder = fork->holder();
  return ask(holder, fork->owner(),
             {op::Fetch{fork->describe_for(holder), true}, holder.requester().deadline(timeout)}, {}, fork);
}

Future<std::string> start_share(const std::shared_ptr<Fork>& fork, const ShareOptions& options, Site site) {
  check_ticket_terms(options.ttl, options.uses);
  Holder& holder = fork->holder();
  const auto made = submit(holder.requester(), fork->owner(),
                           {op::Share{fork->describe_for(holder), options.ttl, options.uses},
                            holder.requester().deadline(options.timeout), site});
  return made.response.then([fork](const Future<Response>& done) {
    if (const Error* broken = fork->confirmation().error(); broken != nullptr && done.error() != nullptr) {
      throw *broken;
    }
    const Response& response = done.get();
    return Ticket{fork->holder().map().id(), fork->owner(), response.incarnation,
                  response.as<result::Number>()}
        .to_string();
  });
}

Future<RRef> start_adopt(Holder& holder, const std::string& ticket, Timeout timeout, Site site) {
  const Ticket parsed = Ticket::parse(ticket);
  if (parsed.cluster != holder.map().id() || parsed.owner >= holder.map().size()) {
    throw invalid_argument("the ticket belongs to another cluster");
  }
  const auto made =
      submit(holder.requester(), parsed.owner,
             {op::Adopt{parsed.secret, parsed.incarnation}, holder.requester().deadline(timeout), site});
  return made.response.then([self = holder.shared_from_this(), owner = parsed.owner, id = made.id,
                             site](const Future<Response>& done) {
    if (done.error() != nullptr) self->drop(owner, id);
    return self->track(owner, done.get().as<ObjectId>(), {id, done}, site);
  });
}

Future<> start_bind(Holder& holder, const std::string& name, const RRef& ref, Timeout timeout, Site site) {
  check_name("a name", name);
  const auto pins = std::make_shared<Pins>();
  const op::Bind bind{name, fork_of(ref)->describe_for(holder)};
  pins->add(fork_of(ref));
  const auto made = holder.router().submit(holder.map().partitions().home_of(name),
                                           {bind, holder.requester().deadline(timeout), site});
  return made.response.then([pins = pins](const Future<Response>& done) mutable {
    pins.reset();
    done.get();
  });
}

Future<RRef> start_lookup(Holder& holder, const std::string& name, Timeout timeout, Site site) {
  check_name("a name", name);
  return request_value(holder, holder.map().partitions().home_of(name),
                       {op::Lookup{name}, holder.requester().deadline(timeout), site})
      .then([](const Future<Value>& done) {
        RRef ref = done.get().as<RRef>();
        fork_of(ref)->confirmation().get();
        return ref;
      });
}

}  // namespace tensorhold
