#include "services/owner/recorder.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

void Recorder::on_admitted(Exchange& exchange) const {
  if (!exchange.request().traced && recordings_.empty()) return;
  exchange.trace = std::make_shared<Trace>();
  if (exchange.request().payload_bytes > 0) {
    exchange.note(host_->name(), "transfer", exchange.arrived, exchange.admitted);
  }
}

void Recorder::on_answered(const Exchange& exchange, Time now, Reply& reply) const {
  if (!exchange.trace) return;
  const bool is_recording = std::holds_alternative<op::Record>(exchange.request().operation);
  if (!is_recording) exchange.note(host_->name(), nullptr, exchange.arrived, now);
  std::vector<Span> spans = exchange.trace->spans();
  for (const Recording& recording : recordings_) {
    // A nested call's other end is recorded where it runs.
    for (const Span& span : spans) {
      if (!is_recording && span.process == host_->name()) recording.exchange->trace->add(span);
    }
  }
  if (!exchange.request().traced) return;
  spans.resize(std::min(spans.size(), kMaxSpansPerReply));
  for (Span& span : spans) span.start = Time(span.start - exchange.arrived);
  reply.spans = std::move(spans);
  reply.elapsed = now - exchange.arrived;
}

Future<Answer> Recorder::record(const ExchangePtr& exchange, const op::Record& record) {
  if (!exchange->request().traced || record.span < Duration::zero() || record.span > kLongestRecording) {
    throw invalid_argument("a recording needs a trace, and lasts at most {}",
                           human_duration(kLongestRecording));
  }
  if (recordings_.size() >= kMaxRecordings) {
    throw resource_exhausted("{} recordings are running already", kMaxRecordings);
  }
  return recordings_.emplace_back(Recording{exchange, host_->now() + record.span, {}}).done.future();
}

void Recorder::on_tick(Time now) {
  recordings_.remove_if([now](const Recording& recording) {
    const bool over = now >= recording.ends || recording.exchange->abandoned();
    if (over) recording.done.set_value({});
    return over;
  });
}

Time Recorder::next_tick() const {
  Time next = kNever;
  for (const Recording& recording : recordings_) {
    next = std::min(next, recording.exchange->abandoned() ? Time::min() : recording.ends);
  }
  return next;
}

}  // namespace tensorhold
