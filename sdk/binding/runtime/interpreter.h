// How the binding lives with the interpreter.
//
// Note [The GIL]. Tensorhold's own threads never take the GIL, so a program that keeps it stalls no lease
// and no C++ request. What they have for Python, code to run or objects to release, they put in a TaskQueue
// that Python threads empty. Everything in the binding runs with the GIL unless it says otherwise.
//
// Note [Exit]. Once the interpreter is finalizing, it ends any other thread that asks for the GIL, by
// unwinding its stack. That would abort at the first noexcept frame, so every path from C++ into Python
// catches the unwinding and parks the thread until the process is gone.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>

#include "core/fail.h"
#include "core/process.h"
#include "tensorhold/context.h"
#include "tensorhold/rref.h"

// A handle parameter takes None too, as a std::optional one does, without an annotation on each function.
template <>
struct nanobind::detail::has_arg_defaults<nanobind::handle> : std::true_type {};

namespace tensorhold::python {

namespace nb = nanobind;

// What the package lends to the binding when it is imported. It is never released.
struct Package {
  nb::handle make_error;        // (code, message, owner, outcome, outcomes, thrown) -> exception
  nb::handle rref;              // the class RRef
  nb::handle device_array;      // the class DeviceArray
  nb::handle expose_array;      // (object, writable) -> see _arrays.expose()
  nb::handle current_stream;    // (a GPU's index) -> a stream's handle
  nb::handle start_thread;      // (name, target)
  nb::handle get_context;       // of a ContextVar: Python code's call context, which follows asyncio's tasks
  nb::handle rollback_warning;  // the class RollbackWarning
};

Package& package();

// See Note [Exit].
[[noreturn]] void park();

template <class F>
auto or_park(F enter_python) {
  try {
    return enter_python();
  } catch (const abi::__forced_unwind&) {
    park();
  }
}

template <class... Args>
nb::object call_python(nb::handle callable, const Args&... args) {
  const std::array<PyObject*, sizeof...(Args)> vector{args.ptr()...};
  PyObject* result =
      or_park([&] { return PyObject_Vectorcall(callable.ptr(), vector.data(), vector.size(), nullptr); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

class GilRelease {
 public:
  GilRelease() : state_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() {
    or_park([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

// A reference that any thread may drop, with or without the GIL.
using Held = std::shared_ptr<PyObject>;
Held hold(nb::handle object);

// Releases the objects whose last Held is gone.
void release_dropped();

// The same, at the end of a call from Python.
void end_call();

// The call context of the Python code that called us, and the interrupt check that suits its thread.
CallContext callers_context();
InterruptScope::Check interrupt_check();

// The line that called the package's function that called us, or that called into tensorhold.rpc.
Site callers_site();

// Any thread may queue a warning. It is given at the end of the next call from Python, whose caller then sees
// it under its own filters. A report of failures goes to the package's logger.
void queue_rollback_warning(const Error& rollback);
void queue_failure_report(const std::string& report);
void give_warnings();

// Counts the starts and the ends of one thread's blocking() calls, so it is odd during one. The GIL guards
// it.
struct Activity {
  static const Activity& of_this_thread();
  std::shared_ptr<std::uint64_t> count = std::make_shared<std::uint64_t>(0);
};

// Work that gives one of these goes on after the call, perhaps beyond the served function that started it. So
// it has its own deadline, and not that function's.
template <class Result>
inline constexpr bool kGoesOn = std::is_same_v<Result, RRef>;
template <class T>
inline constexpr bool kGoesOn<Future<T>> = true;

template <class F>
auto without_gil(F& work) {
  struct Tidy {
    Tidy() { ++activity; }
    ~Tidy() {
      ++activity;
      end_call();
    }
    std::uint64_t& activity = *Activity::of_this_thread().count;
  };
  const Tidy tidy;
  CallContext inherited = callers_context();
  if constexpr (kGoesOn<decltype(work())>) inherited.deadline = kNever;
  const ContextScope context(std::move(inherited));
  const InterruptScope interrupt(interrupt_check());
  const GilRelease released;
  return work();
}

// Runs `work`, which may wait, without the GIL and in the caller's context. Ctrl-C ends its waits.
template <class F>
auto blocking(F work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    without_gil(work);
    give_warnings();
  } else {
    auto result = without_gil(work);
    give_warnings();
    return result;
  }
}

// Something whose locks and threads stay behind at fork(): a child neither uses nor destroys it.
template <class T>
class ProcessLocal {
 public:
  template <class... Args>
  explicit ProcessLocal(const char* what, Args&&... args)
      : what_(what), value_(std::make_unique<T>(std::forward<Args>(args)...)) {}
  ProcessLocal(ProcessLocal&&) noexcept = default;
  ~ProcessLocal() {
    if (stamp_.inherited()) std::ignore = value_.release();
  }

  T& get() const {
    if (stamp_.inherited()) {
      throw already_closed("this {} belongs to the process that forked this one", what_);
    }
    return *value_;
  }

 private:
  const char* what_;
  ProcessStamp stamp_;
  std::unique_ptr<T> value_;
};

// Arguments, by the name `what`. Both throw kInvalidArgument for another type.
std::string to_text(nb::handle object, std::string_view what);
double to_number(nb::handle object, std::string_view what);

// Seconds, or None for the default.
Timeout to_timeout(nb::handle seconds);

// Broken UTF-8 is written as escapes.
nb::str from_text(std::string_view text);

nb::object to_exception(const Error& error);

std::string class_of(nb::handle object);

void bind_interpreter(nb::module_& module);

}  // namespace tensorhold::python
