// Clients, references and observers.
#include "tensorhold/client.h"

#include <atomic>
#include <thread>

#include "binding/module.h"
#include "binding/operation.h"
#include "binding/runtime/hosting.h"
#include "binding/runtime/task_queue.h"
#include "binding/values/arrays.h"
#include "binding/values/values.h"
#include "client/state.h"
#include "core/internals.h"
#include "core/text.h"
#include "transport/dialing/dial.h"

namespace tensorhold::python {
namespace {

using enum Importer::Lifetime;

// For closing at exit. References keep a client's holder open after the Client itself is gone, so neither
// the package nor a list of Clients would do.
std::vector<std::weak_ptr<Holder>>& connected_clients() {
  static auto* const clients = new std::vector<std::weak_ptr<Holder>>;
  return *clients;
}

Client connect_client(nb::handle address, nb::handle name, nb::handle timeout, nb::handle lease_ttl,
                      nb::handle key_file, bool warns, bool shared_memory, nb::handle give_up_after) {
  const std::string where = address.is_none() ? "" : to_text(address, "address");
  const ClientOptions options{
      .name = name.is_none() ? "" : to_text(name, "name"),
      .timeout = from_seconds(to_number(timeout, "timeout")),
      .lease_ttl = from_seconds(to_number(lease_ttl, "lease_ttl")),
      .close_in_background = true,
      .key_file = key_file.is_none() ? "" : to_text(key_file, "key_file"),
      .on_rollback = warns ? queue_rollback_warning : nullptr,
      .shared_memory = shared_memory,
      .on_unseen_failures = queue_failure_report,
      .give_up_after = to_optional_duration(give_up_after, "give_up_after").value_or(kForever)};
  callback_queue().start();
  Client client = blocking([&] { return connect(where, options); });
  std::erase_if(connected_clients(), [](const auto& holder) { return holder.expired(); });
  connected_clients().push_back(state_of(client)->holder);
  return client;
}

// The clients close in parallel, so that many clients of a dead owner delay the exit no longer than one does.
void close_clients(double grace) {
  const auto holders = std::exchange(connected_clients(), {});
  const GilRelease released;
  std::vector<std::jthread> closers;
  for (const auto& weak : holders) {
    const auto holder = weak.lock();
    if (holder && !holder->requester().closed())
      closers.emplace_back([=] { close_at_exit(*holder, from_seconds(grace)); });
  }
}

// A call's arguments, converted. C++ takes them in the same order for functions and for methods.
struct Call {
  Call(Importer::Lifetime lifetime, nb::handle function, const nb::tuple& positional, nb::handle kwargs,
       nb::handle timeout)
      : importer(lifetime),
        name(to_text(function, "the name of the function")),
        args(importer.arguments(positional)),
        options{importer.keywords(kwargs), to_timeout(timeout)} {}

  Importer importer;
  std::string name;
  List args;
  CallOptions options;
  Site site = callers_site();
};

nb::object to_python(const Value& value) { return from_value(value); }
RRef to_python(RRef ref) { return ref; }
Operation to_python(Future<Value> future) { return Operation(std::move(future)); }

template <auto kStart, Importer::Lifetime kLifetime, bool kCopy = true>
auto call_function(const Client& client, nb::handle owner, nb::handle function, const nb::tuple& args,
                   nb::handle kwargs, nb::handle timeout) {
  const std::string on = to_text(owner, "owner");
  Call call(kLifetime, function, args, kwargs, timeout);
  call.options.copy = kCopy;
  return to_python(blocking(
      [&] { return (client.*kStart)(on, call.name, std::move(call.args), call.options, call.site); }));
}

template <class Result>
using Method = Result (RRef::*)(const std::string&, List, const CallOptions&, Site) const;

// Here and below an RRef is taken by value, since another thread may release it once the GIL is gone.
template <class Result, Method<Result> kStart, Importer::Lifetime kLifetime, bool kCopy = true>
auto call_method(RRef ref, nb::handle method, const nb::tuple& args, nb::handle kwargs, nb::handle timeout) {
  Call call(kLifetime, method, args, kwargs, timeout);
  call.options.copy = kCopy;
  return to_python(
      blocking([&] { return (ref.*kStart)(call.name, std::move(call.args), call.options, call.site); }));
}

RRef put(const Client& client, nb::handle object, nb::handle on, nb::handle device, nb::handle timeout) {
  Importer importer(kCall);
  Value value = importer.value(object, "value");
  const PutOptions options{on.is_none() ? "" : to_text(on, "on"), to_device(device), to_timeout(timeout)};
  return blocking([&, site = callers_site()] { return client.put(std::move(value), options, site); });
}

nb::object empty(const Client& client, const nb::tuple& extents, nb::handle dtype) {
  Shape shape;
  for (const nb::handle extent : extents) shape.push_back(to_integer(extent, "each of shape"));
  return to_numpy(
      blocking([&, type = to_dtype(dtype).value()] { return client.empty(std::move(shape), type); }));
}

FetchOptions fetch_options(Importer& importer, nb::handle out, nb::handle device, nb::handle timeout) {
  FetchOptions options{.timeout = to_timeout(timeout)};
  if (!device.is_none()) options.device = to_device(device);
  if (options.device && !options.device->is_host()) importer.use(callers_stream(*options.device));
  if (!out.is_none()) options.out = importer.output(out);
  return options;
}

nb::object to_here(RRef ref, nb::handle out, nb::handle device, nb::handle timeout) {
  Importer importer(kCall);
  const FetchOptions options = fetch_options(importer, out, device, timeout);
  const Value value = blocking([&, site = callers_site()] { return ref.to_here(options, site); });
  return out.is_none() ? from_value(value) : nb::borrow(out);
}

Operation to_here_async(RRef ref, nb::handle out, nb::handle device, nb::handle timeout) {
  Importer importer(kAsync);
  const FetchOptions options = fetch_options(importer, out, device, timeout);
  return Operation(blocking([&, site = callers_site()] { return ref.to_here_async(options, site); }),
                   importer, out);
}

Operation confirmation(const RRef& ref) {
  return Operation(fork_of(ref)->confirmation().then([](const Future<Confirmation>& done) { done.get(); }));
}

nb::str share(RRef ref, nb::handle ttl, nb::handle uses, nb::handle timeout) {
  ShareOptions options{.ttl = from_seconds(to_number(ttl, "ttl")), .timeout = to_timeout(timeout)};
  if (!nb::try_cast(uses, options.uses)) {
    throw invalid_argument("uses must be an int from 1 to {}", UINT32_MAX);
  }
  return from_text(blocking([&, site = callers_site()] { return ref.share(options, site); }));
}

template <auto kFind>
RRef find_rref(const Client& client, nb::handle key, nb::handle timeout) {
  return blocking([&, text = to_text(key, "a name or ticket"), limit = to_timeout(timeout),
                   site = callers_site()] { return (client.*kFind)(text, limit, site); });
}

void bind_name(const Client& client, nb::handle name, RRef ref, nb::handle timeout) {
  blocking([&, text = to_text(name, "name"), limit = to_timeout(timeout), site = callers_site()] {
    client.bind(text, ref, limit, site);
  });
}

void barrier(const Client& client, nb::handle name, nb::handle parties, nb::handle timeout) {
  blocking([&, text = to_text(name, "name"), count = to_count(parties, "parties"),
            limit = to_timeout(timeout)] { client.barrier(text, count, limit); });
}

// For how many seconds each member has owed an answer. Those that owe none are left out.
nb::dict silences(const Client& client) {
  const Holder& holder = *state_of(client)->holder;
  holder.requester().require_open();
  nb::dict silences;
  for (MemberIndex member = 0; member < holder.map().size(); ++member) {
    const Duration silence = holder.requester().standing(member).silence;
    if (silence > Duration::zero()) silences[from_text(holder.map().name_of(member))] = to_seconds(silence);
  }
  return silences;
}

// Fails the requests to an owner whose process is known to have ended.
void give_up_on(const Client& client, nb::handle owner) {
  const Holder& holder = *state_of(client)->holder;
  holder.requester().require_open();
  blocking([&, member = holder.map().index_of(to_text(owner, "owner"))] {
    holder.requester().on_denied(member, owner_lost("the owner has stopped or died"));
  });
}

nb::list members(const Client& client) {
  nb::list rows;
  for (const Member& member : client.members()) {
    rows.append(nb::make_tuple(from_text(member.name), from_text(member.address)));
  }
  return rows;
}

bool is_replicated(const Client& client) { return state_of(client)->holder->map().is_replicated(); }

nb::list objects(const Client& client, nb::handle timeout) {
  nb::list rows;
  for (const ObjectInfo& object :
       blocking([&, limit = to_timeout(timeout)] { return client.objects(limit); })) {
    rows.append(nb::make_tuple(from_text(object.name), from_text(object.kind), from_text(object.state),
                               object.bytes, nb::tuple(from_texts(object.owners)), from_text(object.creator),
                               from_text(object.optimizer), object.version, to_seconds(object.idle),
                               object.rows, object.rolled_back));
  }
  return rows;
}

std::uint64_t checkpoint(const Client& client, nb::handle tag, nb::handle names, nb::handle timeout) {
  CheckpointOptions options{.timeout = to_timeout(timeout)};
  if (!tag.is_none()) check_name("a tag", options.tag = to_text(tag, "tag"));
  if (!names.is_none()) options.names = to_texts(names, "names");
  if (!names.is_none() && options.names.empty()) throw invalid_argument("names is empty; give None for all");
  return blocking([&] { return client.checkpoint(options); });
}

nb::list restore(const Client& client, nb::handle tag, nb::handle timeout) {
  return from_texts(blocking(
      [&, text = to_text(tag, "tag"), limit = to_timeout(timeout)] { return client.restore(text, limit); }));
}

void remove_checkpoint(const Client& client, nb::handle tag, nb::handle timeout) {
  blocking([&, text = to_text(tag, "tag"), limit = to_timeout(timeout)] {
    client.remove_checkpoint(text, limit);
  });
}

nb::list partitions(const Client& client, nb::handle timeout) {
  nb::list rows;
  for (const PartitionInfo& info :
       blocking([&, limit = to_timeout(timeout)] { return client.partitions(limit); })) {
    rows.append(nb::make_tuple(
        info.partition, info.head.empty() ? nb::none() : nb::object(from_text(info.head)),
        from_texts(info.copies), from_texts(info.wanted), info.epoch, info.bytes, from_text(info.state)));
  }
  return rows;
}

void drain(const Client& client, nb::handle owner, bool force, nb::handle timeout) {
  blocking(
      [&, name = to_text(owner, "owner"), limit = to_timeout(timeout)] { client.drain(name, force, limit); });
}

void set_copies(const Client& client, nb::handle copies, nb::handle timeout) {
  blocking([&, count = to_count(copies, "copies"), limit = to_timeout(timeout)] {
    client.set_copies(count, limit);
  });
}

void recover_partition(const Client& client, nb::handle partition, nb::handle timeout) {
  blocking([&, number = to_count(partition, "partition"), limit = to_timeout(timeout)] {
    client.recover_partition(number, limit);
  });
}

nb::dict debug_info(const Client& client, nb::handle owner, nb::handle timeout) {
  const bool own = owner.is_none();
  const DebugInfo info =
      blocking([&, name = own ? "" : to_text(owner, "owner"), limit = to_timeout(timeout)] {
        return own ? client.debug_info() : client.debug_info(name, limit);
      });
  nb::dict counts;
  for (const auto& [key, count] : info) counts[from_text(key)] = count;
  return counts;
}

nb::list close_client(const Client& client, nb::handle timeout) {
  const Timeout limit = to_timeout(timeout);
  nb::list rows;
  try {
    for (const HeldAtClose& held : blocking([&] { return client.close(limit); }).held) {
      rows.append(nb::make_tuple(from_text(held.site), held.count));
    }
  } catch (...) {
    const nb::error_scope interruption;
    give_warnings();  // of the writes that Ctrl-C cut off
    throw;
  }
  return rows;
}

// Hands the events of an Observer to a Python callable, on the event thread.
class Subscription {
 public:
  Subscription(nb::handle callback, nb::handle sample) {
    event_queue().start();
    const auto forward = [callback = hold(callback), dropped = dropped_,
                          stamp = ProcessStamp()](const Event& event) {
      if (stamp.inherited()) return;
      if (!event_queue().offer([callback, event] { deliver(callback.get(), event); })) ++*dropped;
    };
    observer_.emplace(forward, to_number(sample, "sample"));
  }

  void close() { observer_.reset(); }
  std::int64_t dropped() const { return *dropped_; }

 private:
  static void deliver(nb::handle callback, const Event& event) {
    const bool ended = event.phase == Event::Phase::kEnd;
    const nb::object none = nb::none();
    call_python(callback, nb::str(ended ? "end" : "start"), nb::int_(event.id), from_text(event.operation),
                from_text(event.subject), from_text(event.owner),
                ended ? nb::object(nb::float_(to_seconds(event.duration))) : none,
                event.error ? nb::object(from_text(name_of(*event.error))) : none);
  }

  std::shared_ptr<std::atomic<std::int64_t>> dropped_ = std::make_shared<std::atomic<std::int64_t>>(0);
  std::optional<Observer> observer_;
};

void bind_rref(nb::module_& module) {
  nb::class_<RRef>(module, "RRef")
      .def("owner", [](const RRef& ref) { return from_text(ref.owner()); })
      .def("id", [](const RRef& ref) { return from_text(ref.id()); })
      .def("confirmed", &RRef::confirmed)
      .def("confirmation", confirmation)
      .def("release", &RRef::release)
      .def("to_here", to_here)
      .def("to_here_async", to_here_async)
      .def("local_value", local_value)
      .def("keep_in_place", keep_in_place)
      .def("type",
           [](RRef ref, nb::handle timeout) {
             return from_text(blocking([&, limit = to_timeout(timeout)] { return ref.type(limit); }));
           })
      .def("call", call_method<Value, &RRef::call, kCall>)
      .def("call_async", call_method<Future<Value>, &RRef::call_async, kAsync>)
      .def("call_async_uncopied", call_method<Future<Value>, &RRef::call_async, kAsync, false>)
      .def("remote", call_method<RRef, &RRef::remote, kCall>)
      .def("share", share);
}

}  // namespace

void bind_client(nb::module_& module) {
  bind_rref(module);

  nb::class_<Client>(module, "Client")
      .def("name", [](const Client& client) { return from_text(client.name()); })
      .def("members", members)
      .def("is_replicated", is_replicated)
      .def("empty", empty)
      .def("put", put)
      .def("call", call_function<&Client::call, kCall>)
      .def("call_async", call_function<&Client::call_async, kAsync>)
      .def("call_async_uncopied", call_function<&Client::call_async, kAsync, false>)
      .def("remote", call_function<&Client::remote, kCall>)
      .def("adopt", find_rref<&Client::adopt>)
      .def("lookup", find_rref<&Client::lookup>)
      .def("bind", bind_name)
      .def("barrier", barrier)
      .def("silences", silences)
      .def("give_up_on", give_up_on)
      .def("objects", objects)
      .def("drop",
           [](const Client& client, nb::handle name, nb::handle timeout) {
             blocking([&, text = to_text(name, "name"), limit = to_timeout(timeout)] {
               client.drop(text, limit);
             });
           })
      .def("checkpoint", checkpoint)
      .def("restore", restore)
      .def("remove_checkpoint", remove_checkpoint)
      .def("partitions", partitions)
      .def("drain", drain)
      .def("set_copies", set_copies)
      .def("recover_partition", recover_partition)
      .def("debug_info", debug_info)
      .def("serve_metrics",
           [](const Client& client, nb::handle listen) {
             return from_text(
                 blocking([&, text = to_text(listen, "listen")] { return client.serve_metrics(text); }));
           })
      .def("flush",
           [](const Client& client, nb::handle timeout) {
             blocking([&, limit = to_timeout(timeout)] { client.flush(limit); });
           })
      .def("close", close_client)
      .def("closed", &Client::closed);
  module.def("connect", connect_client);
  module.def("finish_writes", [] { blocking(finish_all_writes); });
  module.def("close_clients", close_clients);
  module.def("shut_down", [] { blocking(shut_down_all); });

  nb::class_<Subscription>(module, "Subscription")
      .def(nb::init<nb::handle, nb::handle>())
      .def("close", &Subscription::close)
      .def("dropped", &Subscription::dropped);
}

}  // namespace tensorhold::python
