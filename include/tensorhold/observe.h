// Watching operations: sampled hooks, and traces that include the owners' side.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tensorhold/context.h"
#include "tensorhold/error.h"
#include "tensorhold/time.h"

namespace tensorhold {

// One end of one request to one owner.
struct Event {
  enum class Phase : std::uint8_t { kStart, kEnd };

  Phase phase = Phase::kStart;
  std::uint64_t id = 0;   // the same at both ends
  std::string operation;  // "put", "fetch", "call", "remote", "pull", "push", ...
  std::string subject;    // the function or named object, if there is one
  std::string owner;
  Duration duration{};        // at kEnd
  std::optional<Code> error;  // at kEnd
};

// Calls `hook` at the start and the end of a `sample` share of this process's requests, until it is
// destroyed. Hooks run on any thread, with observers off, so their own requests are not observed.
// They must not wait, and what they throw is ignored.
class Observer {
 public:
  using Hook = std::function<void(const Event&)>;

  explicit Observer(Hook hook, double sample = 1.0);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer();

 private:
  std::shared_ptr<const Hook> hook_;
};

// A stretch of one request's life in one process, on this process's clock.
struct Span {
  std::string process;  // a client's or an owner's name
  std::string name;     // the request, or "queued", "waiting for references", "running", "transfer"
  std::string request;  // the operation and its subject
  Time start;
  Duration duration{};
};

// Collects the spans of every operation whose call context names it. Thread-safe.
class Trace {
 public:
  static constexpr std::size_t kMaxSpans = 500'000;  // later ones are only counted

  void add(Span span);
  std::vector<Span> spans() const;
  std::size_t dropped() const;

  // The Chrome trace format, which chrome://tracing and Perfetto open.
  std::string to_json() const;

 private:
  mutable std::mutex mutex_;
  std::vector<Span> spans_;
  std::size_t dropped_ = 0;
};

// Traces what this thread starts until the end of the scope, with continuations and nested calls.
class Profile {
 public:
  Profile();
  const Trace& trace() const { return *trace_; }

 private:
  std::shared_ptr<Trace> trace_;
  ContextScope scope_;
};

}  // namespace tensorhold
