#include "binding/runtime/interpreter.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>

#include "core/process.h"
#include "tensorhold/observe.h"

namespace tensorhold::python {
namespace {

// Thrown through the C++ client while the exception that a signal handler raised is pending in Python.
struct Interrupted {};

unsigned long main_thread = 0;

struct QueuedWarning {
  bool of_rollback = false;
  std::string message;
};

struct Warnings {
  std::mutex mutex;  // guards `queued`
  std::deque<QueuedWarning> queued;
};
std::atomic<bool> any_warning = false;

void queue_warning(QueuedWarning warning) {
  auto& warnings = process_wide<Warnings>();
  const std::lock_guard lock(warnings.mutex);
  warnings.queued.push_back(std::move(warning));
  any_warning = true;
}

void give_warning(const QueuedWarning& warning) {
  if (!warning.of_rollback) {
    const nb::object logger =
        call_python(nb::module_::import_("logging").attr("getLogger"), nb::str("tensorhold"));
    call_python(logger.attr("warning"), from_text(warning.message));
    return;
  }
  constexpr int kPackagesCaller = 2;
  const auto warn = [&] {
    return PyErr_WarnEx(package().rollback_warning.ptr(), warning.message.c_str(), kPackagesCaller);
  };
  if (or_park(warn) != 0) throw nb::python_error();
}

// What a RolledBack exception holds of its Error. See Note [News].
struct News {
  Error error;
};

void check_signals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0) throw Interrupted{};
}

void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {
    // Python has the exception already.
  } catch (const Error& error) {
    if (PyErr_Occurred() != nullptr) return;  // the error only echoes an interruption
    try {
      const nb::object exception = to_exception(error);
      PyErr_SetObject(exception.type().ptr(), exception.ptr());
    } catch (nb::python_error& from_handler) {
      from_handler.restore();  // making the exception runs Python code, and so a pending signal's handler
    }
  }
}

const char* interned(nb::handle file) {
  static const nb::handle files = PyDict_New();
  PyObject* encoded = PyDict_GetItem(files.ptr(), file.ptr());
  if (encoded == nullptr) {
    encoded = PyUnicode_AsEncodedString(file.ptr(), "utf-8", "backslashreplace");
    if (encoded == nullptr || PyDict_SetItem(files.ptr(), file.ptr(), encoded) != 0) throw nb::python_error();
  }
  return PyBytes_AsString(encoded);
}

// A call context that records into a trace of its own.
CallContext traced() {
  CallContext context = callers_context();
  context.trace = std::make_shared<Trace>();
  return context;
}

}  // namespace

Package& package() {
  static Package only;
  return only;
}

void park() {
  for (;;) pause();
}

void queue_rollback_warning(const Error& rollback) { queue_warning({true, rollback.what()}); }

void queue_failure_report(const std::string& report) { queue_warning({false, report}); }

void give_warnings() {
  while (any_warning.load(std::memory_order_relaxed)) {
    auto& warnings = process_wide<Warnings>();
    std::unique_lock lock(warnings.mutex);
    if (warnings.queued.empty()) return;
    const QueuedWarning warning = std::move(warnings.queued.front());
    warnings.queued.pop_front();
    any_warning = !warnings.queued.empty();
    lock.unlock();
    give_warning(warning);
  }
}

const Activity& Activity::of_this_thread() {
  thread_local const Activity own;
  return own;
}

CallContext callers_context() {
  const nb::object found = call_python(package().get_context, nb::none());
  return found.is_none() ? CallContext{} : nb::cast<const CallContext&>(found);
}

// Python handles signals on its main thread only.
InterruptScope::Check interrupt_check() {
  return PyThread_get_thread_ident() == main_thread ? check_signals : nullptr;
}

Site callers_site() {
  static const nb::handle back = PyUnicode_InternFromString("f_back");
  static const nb::handle file = PyUnicode_InternFromString("co_filename");
  const nb::handle ours = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  for (nb::object caller = ours.is_valid() ? nb::getattr(ours, back) : nb::none(); !caller.is_none();
       caller = nb::getattr(caller, back)) {
    auto* frame = reinterpret_cast<PyFrameObject*>(caller.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const char* const name = interned(nb::getattr(code, file));
    if (std::strstr(name, "/tensorhold/rpc/") == nullptr)
      return {name, static_cast<std::uint32_t>(std::max(PyFrame_GetLineNumber(frame), 0))};
  }
  return {.file = "<unknown>"};
}

std::string to_text(nb::handle object, std::string_view what) {
  if (!PyUnicode_Check(object.ptr())) {
    throw invalid_argument("{} must be a str, not {}", what, class_of(object));
  }
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) {
    PyErr_Clear();
    throw invalid_argument("{} holds a lone surrogate, which UTF-8 cannot carry", what);
  }
  return {text, static_cast<std::size_t>(size)};
}

double to_number(nb::handle object, std::string_view what) {
  const double number = PyFloat_AsDouble(object.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    throw invalid_argument("{} must be a number that fits a float, not this {}", what, class_of(object));
  }
  return number;
}

Timeout to_timeout(nb::handle seconds) {
  if (seconds.is_none()) return std::nullopt;
  return from_seconds(to_number(seconds, "timeout"));
}

nb::str from_text(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::object to_exception(const Error& error) {
  const Error::Details& details = error.details();
  const nb::dict outcomes;
  for (const auto& [owner, outcome] : details.outcomes) {
    outcomes[from_text(owner)] = from_text(name_of(outcome));
  }
  const Thrown& thrown = details.thrown;
  nb::object exception = call_python(
      package().make_error, from_text(details.past_limit ? "PastLimit" : name_of(details.code)),
      from_text(details.message), from_text(details.owner), from_text(name_of(details.outcome)), outcomes,
      nb::make_tuple(from_text(thrown.type), from_text(thrown.text), from_text(thrown.traceback)));
  if (!details.seen.empty()) exception.attr("_news") = News{error};
  return exception;
}

std::string class_of(nb::handle object) {
  return nb::steal<nb::str>(PyType_GetName(Py_TYPE(object.ptr()))).c_str();
}

void bind_interpreter(nb::module_& module) {
  // Pending calls run on the main thread. Under gevent, the threading module knows only its greenlet's id.
  const auto note_main_thread = [](void*) {
    main_thread = PyThread_get_thread_ident();
    return 0;
  };
  Py_AddPendingCall(note_main_thread, nullptr);
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  nb::register_exception_translator(translate);

  module.def("attach", [](nb::object make_error, nb::object rref, nb::object device_array,
                          nb::object expose_array, nb::object current_stream, nb::object start_thread,
                          nb::object context, nb::object rollback_warning) {
    package() = {make_error.release(),
                 rref.release(),
                 device_array.release(),
                 expose_array.release(),
                 current_stream.release(),
                 start_thread.release(),
                 nb::getattr(context, "get").release(),
                 rollback_warning.release()};
  });

  nb::class_<News>(module, "News")
      .def("mark_seen", [](const News& news, bool seen) { news.error.mark_seen(seen); })
      .def("__reduce__", [](const News&) { return nb::make_tuple(nb::none().type(), nb::tuple()); });

  nb::class_<Activity>(module, "Activity").def("count", [](const Activity& activity) {
    return *activity.count;
  });
  module.def("thread_activity", [] { return Activity::of_this_thread(); });

  nb::class_<CallContext>(module, "Context")
      .def_static("traced", traced)
      .def_static("unobserved", [] { return CallContext{.observed = false}; })
      .def("lift_deadline", [](CallContext& context) { context.deadline = kNever; })
      .def("trace_json", [](const CallContext& context) {
        if (!context.trace) throw invalid_argument("this context has no trace");
        return from_text(blocking([&] { return context.trace->to_json(); }));
      });
}

}  // namespace tensorhold::python
