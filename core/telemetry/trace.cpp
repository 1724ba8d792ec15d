#include <algorithm>
#include <map>
#include <tuple>

#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/observe.h"

namespace tensorhold {
namespace {

// Viewers draw the spans of one "thread" only if they nest, and requests overlap freely.
class Lanes {
 public:
  // Spans come in order of their start. Gives the first lane that is free, or that holds a span of
  // the same request around this one.
  std::size_t place(const Span& span) {
    const Time end = span.start + span.duration;
    for (std::size_t lane = 0; lane < open_.size(); ++lane) {
      std::vector<const Span*>& open = open_[lane];
      while (!open.empty() && end_of(*open.back()) <= span.start) open.pop_back();
      if (open.empty() || (open.back()->request == span.request && open.back()->name == span.request &&
                           span.name != span.request && end_of(*open.back()) >= end)) {
        open.push_back(&span);
        return lane;
      }
    }
    open_.push_back({&span});
    return open_.size() - 1;
  }

 private:
  static Time end_of(const Span& span) { return span.start + span.duration; }

  std::vector<std::vector<const Span*>> open_;
};

double microseconds(Duration duration) { return to_seconds(duration) * 1e6; }

CallContext traced_by(std::shared_ptr<Trace> trace) {
  CallContext context = CallContext::current();
  context.trace = std::move(trace);
  return context;
}

}  // namespace

void Trace::add(Span span) {
  const std::lock_guard lock(mutex_);
  if (spans_.size() < kMaxSpans) {
    spans_.push_back(std::move(span));
  } else {
    ++dropped_;
  }
}

std::vector<Span> Trace::spans() const {
  const std::lock_guard lock(mutex_);
  return spans_;
}

std::size_t Trace::dropped() const {
  const std::lock_guard lock(mutex_);
  return dropped_;
}

std::string Trace::to_json() const {
  std::vector<Span> sorted = spans();
  // Of spans that start together, the one around the others comes first.
  std::ranges::sort(sorted, {}, [](const Span& span) {
    return std::tuple(span.start, -span.duration, span.name != span.request);
  });

  struct Process {
    std::size_t pid = 0;
    Lanes lanes;
  };
  std::map<std::string, Process> processes;
  std::string events;
  for (const Span& span : sorted) {
    const auto [entry, is_new] = processes.try_emplace(span.process, Process{processes.size() + 1, {}});
    Process& process = entry->second;
    if (is_new) {
      events += fmt::format(R"({}{{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})",
                            events.empty() ? "" : ",\n", process.pid, json_quoted(span.process));
    }
    events += ",\n";
    events += fmt::format(
        R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{"request":{}}}}})",
        json_quoted(span.name), process.pid, process.lanes.place(span) + 1,
        microseconds(span.start - sorted.front().start), microseconds(span.duration),
        json_quoted(span.request));
  }
  return fmt::format("{{\"traceEvents\":[\n{}\n],\"otherData\":{{\"dropped_spans\":{}}}}}\n", events,
                     dropped());
}

Profile::Profile() : trace_(std::make_shared<Trace>()), scope_(traced_by(trace_)) {}

}  // namespace tensorhold
