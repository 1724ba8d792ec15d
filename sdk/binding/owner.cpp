// Owners in this process, with Python functions and classes, and clusters of psd processes.
#include "tensorhold/owner.h"

#include "binding/module.h"
#include "binding/runtime/cycles.h"
#include "binding/runtime/hosting.h"
#include "binding/runtime/task_queue.h"
#include "binding/values/values.h"
#include "core/text.h"
#include "tensorhold/local_cluster.h"

namespace tensorhold::python {
namespace {

// The answer to one call of a Python function. If it is dropped unanswered, the caller gets kClosed.
class Reply {
 public:
  explicit Reply(const Promise<Value>& promise) : promise_("call", promise) {}

  // Copies the arrays, which the function's next call may change.
  void set_value(nb::handle result) const {
    Importer importer(Importer::Lifetime::kCopied);
    finish(importer.value(result, "result"));
  }

  void set_hosted(nb::handle instance, const SharedClass& type, std::uint64_t bytes) const {
    finish(Hosted{type, hold(instance), bytes});
  }

  void set_bad_arguments(nb::handle message) const {
    promise_.get().set_error(Error(Code::kInvalidArgument, escaped(message)));
  }

  void set_thrown(nb::handle type, nb::handle text, nb::handle traceback) const {
    promise_.get().set_error(Error::remote({escaped(type), escaped(text), escaped(traceback)}));
  }

 private:
  // An exception's text may hold lone surrogates, and must get through all the same.
  static std::string escaped(nb::handle text) {
    const auto bytes = nb::borrow<nb::bytes>(text.attr("encode")("utf-8", "backslashreplace"));
    return {bytes.c_str(), bytes.size()};
  }

  void finish(Value result) const {
    const Promise<Value>& promise = promise_.get();
    const GilRelease released;  // the owner's continuation may have much to send
    promise.set_value(std::move(result));
  }

  ProcessLocal<Promise<Value>> promise_;
};

Future<Value> invoke(nb::handle entry, Invocation& call) {
  const Promise<Value> promise;
  CallContext context = CallContext::current();
  context.interrupted = nullptr;
  try {
    call_python(entry, nb::cast(Reply(promise)), nb::cast(std::move(context)),
                call.self.instance ? from_value(call.self) : nb::none(),
                from_value(std::move(call.args), Arrays::kShared),
                from_value(std::move(call.kwargs), Arrays::kShared), nb::bool_(call.keeps_result));
  } catch (const nb::python_error& error) {
    // The package reports whatever the function raises, so this is an error such as MemoryError. The
    // exception itself must not travel on, since only a thread with the GIL may destroy it.
    throw Error::remote({.type = class_of(error.value()), .traceback = error.what()});
  }
  return promise.future();
}

// From (signature, [(parameter, by_value)], entry, starts_at_once).
Function to_function(nb::handle described) {
  Function function{.signature = to_text(described[0], "a signature"),
                    .any_device = true,
                    .starts_at_once = nb::cast<bool>(described[3])};
  for (const nb::handle parameter : nb::list(described[1])) {
    function.parameters.push_back(
        {to_text(parameter[0], "a parameter's name"), nb::cast<bool>(parameter[1])});
  }
  function.body = [entry = hold(described[2])](Invocation& call) { return invoke(entry.get(), call); };
  function.executor = [](std::function<void()> task) { function_queue().post(std::move(task)); };
  return function;
}

SharedClass make_class(nb::handle name, const nb::dict& methods, bool is_value) {
  Class type{to_text(name, "a class's name"), python_instance(), {}};
  if (is_value) type.copy = copy_of_hosted;
  for (const auto [method, described] : methods) {
    type.methods.emplace(to_text(method, "a method's name"), to_function(described));
  }
  return std::make_shared<const Class>(std::move(type));
}

Registry to_registry(const nb::dict& functions, const nb::list& classes) {
  Registry registry;
  for (const auto [name, described] : functions) {
    registry.add(to_text(name, "a function's name"), to_function(described));
  }
  for (const nb::handle type : classes) registry.list_class(nb::cast<const SharedClass&>(type));
  return registry;
}

LogSink to_log_sink(nb::handle log) {
  return [log = hold(log)](LogLevel level, std::string_view text) {
    event_queue().offer([log, level, line = std::string(text)] {
      call_python(log.get(), nb::int_(static_cast<int>(level)), from_text(line));
    });
  };
}

// None is 0.
std::uint64_t to_bytes(nb::handle size, std::string_view what) {
  if (size.is_none()) return 0;
  if (PyUnicode_Check(size.ptr())) return parse_bytes(to_text(size, what));
  const std::int64_t bytes = to_integer(size, what);
  if (bytes < 0) throw invalid_argument("{} must be a number of bytes, not {}", what, bytes);
  return static_cast<std::uint64_t>(bytes);
}

using LocalServer = ProcessLocal<Owner>;

LocalServer serve(const nb::dict& settings, const nb::dict& functions, const nb::list& classes,
                  nb::handle log) {
  const auto text = [&](const char* key) {
    return settings[key].is_none() ? "" : to_text(settings[key], key);
  };
  const auto duration = [&](const char* key) { return from_seconds(to_number(settings[key], key)); };
  OwnerOptions options{.name = text("name"),
                       .listen = text("listen"),
                       .metrics_listen = text("metrics_listen"),
                       .insecure = settings["insecure"].is(nb::bool_(true)),
                       .threads = to_count(settings["threads"], "threads"),
                       .leak_after = duration("leak_after"),
                       .lease_ttl = duration("lease_ttl"),
                       .functions = to_registry(functions, classes),
                       .plugins = to_texts(settings["plugins"], "plugins"),
                       .log = to_log_sink(log)};
  for (const std::string& device : to_texts(settings["devices"], "devices")) {
    options.devices.push_back(Device::parse(device));
  }
  options.max_device_memory = to_bytes(settings["max_device_memory"], "max_device_memory");
  options.max_memory = to_bytes(settings["max_memory"], "max_memory");
  options.data_dir = text("data_dir");
  options.journal = static_cast<JournalMode>(to_count(settings["journal"], "journal"));
  options.checkpoint_every =
      to_optional_duration(settings["checkpoint_every"], "checkpoint_every").value_or(kForever);
  options.keep_checkpoints = to_count(settings["keep_checkpoints"], "keep_checkpoints");
  options.key_file = text("key_file");
  options.shared_memory = settings["shared_memory"].is(nb::bool_(true));
  options.authorized_keys = text("authorized_keys");
  options.timeout = duration("timeout");
  options.give_up_after = to_optional_duration(settings["give_up_after"], "give_up_after").value_or(kForever);
  if (!settings["members"].is_none()) options.members = parse_members(text("members"));
  function_queue().start();
  callback_queue().start();
  event_queue().start();
  return blocking([&] { return LocalServer("server", std::move(options)); });
}

RRef host(const LocalServer& server, nb::handle instance, const SharedClass& type, std::uint64_t bytes) {
  return blocking([&owner = server.get(), object = Hosted{type, hold(instance), bytes},
                   site = callers_site()] { return owner.host(object, site); });
}

void bind_server(nb::module_& module) {
  const nb::class_<SharedClass> type(module, "Class");
  module.def("hosted_class", make_class);

  nb::class_<Reply>(module, "Reply")
      .def("set_value", &Reply::set_value)
      .def("set_hosted", &Reply::set_hosted)
      .def("set_bad_arguments", &Reply::set_bad_arguments)
      .def("set_thrown", &Reply::set_thrown);

  nb::class_<LocalServer>(module, "Server")
      .def("name", [](const LocalServer& server) { return from_text(server.get().name()); })
      .def("address", [](const LocalServer& server) { return from_text(server.get().address()); })
      .def("metrics_url", [](const LocalServer& server) { return from_text(server.get().metrics_url()); })
      .def("client", [](const LocalServer& server) -> Client { return server.get().client(); })
      .def("host", host)
      .def("collect_cycles", [](const LocalServer& server) { collect_cycles(server.get().client()); })
      .def("resize_hosted", [](const LocalServer& server,
                               nb::handle size_of) { resize_hosted(server.get().client(), size_of); })
      .def("reload_keys", [](const LocalServer& server) { blocking([&] { server.get().reload_keys(); }); })
      .def("close", [](const LocalServer& server, nb::handle grace) {
        blocking([&, limit = from_seconds(to_number(grace, "timeout"))] { server.get().close(limit); });
      });
  module.def("serve", serve);
}

void bind_local_cluster(nb::module_& module) {
  nb::class_<LocalOwner>(module, "LocalOwner")
      .def("name", [](const LocalOwner& owner) { return from_text(owner.name()); })
      .def("address", [](const LocalOwner& owner) { return from_text(owner.address()); })
      .def("metrics_url", [](const LocalOwner& owner) { return from_text(owner.metrics_url()); })
      .def("pid", [](const LocalOwner& owner) { return blocking([&] { return owner.pid(); }); })
      .def("start", [](const LocalOwner& owner) { blocking([&] { owner.start(); }); })
      .def("stop", [](const LocalOwner& owner) { return blocking([&] { return owner.stop(); }); })
      .def("kill", [](const LocalOwner& owner) { return blocking([&] { return owner.kill(); }); });

  nb::class_<LocalCluster>(module, "LocalCluster")
      .def("__init__",
           [](LocalCluster* self, nb::handle owners, nb::handle args, nb::handle psd, nb::handle timeout,
              nb::handle data_dir, nb::handle copies) {
             const LocalClusterOptions options{
                 to_count(owners, "owners"),
                 to_texts(args, "args"),
                 to_text(psd, "psd"),
                 from_seconds(to_number(timeout, "timeout")),
                 0,
                 data_dir.is_none() ? "" : to_text(data_dir, "data_dir"),
                 copies.is_none() ? std::nullopt : std::optional(to_count(copies, "copies"))};
             blocking([&] { new (self) LocalCluster(options); });
           })
      .def("address", [](const LocalCluster& cluster) { return from_text(cluster.address()); })
      .def("owners",
           [](const LocalCluster& cluster) {
             nb::list owners;
             for (LocalOwner owner : cluster.owners()) owners.append(std::move(owner));
             return owners;
           })
      .def("add_owner", [](LocalCluster& cluster) { blocking([&] { cluster.add_owner(); }); })
      .def("stop", [](const LocalCluster& cluster) { blocking([&] { cluster.stop(); }); });
}

}  // namespace

void bind_owner(nb::module_& module) {
  bind_server(module);
  bind_local_cluster(module);
}

}  // namespace tensorhold::python
