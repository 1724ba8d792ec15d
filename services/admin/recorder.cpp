#include "services/admin/recorder.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

void Recorder::on_admitted(IncomingRequest& incoming) const {
  if (!incoming.request().traced && recordings_.empty()) return;
  incoming.trace = std::make_shared<Trace>();
  if (incoming.request().payload_bytes > 0) {
    incoming.note(host_->name(), "transfer", incoming.arrived, incoming.admitted);
  }
}

void Recorder::on_answered(const IncomingRequest& incoming, Time now, Reply& reply) const {
  if (!incoming.trace) return;
  const bool is_recording = std::holds_alternative<op::RecordSpans>(incoming.operation);
  if (!is_recording) incoming.note(host_->name(), nullptr, incoming.arrived, now);
  std::vector<Span> spans = incoming.trace->spans();
  for (const Recording& recording : recordings_) {
    // A nested call's other end is recorded where it runs.
    for (const Span& span : spans) {
      if (!is_recording && span.process == host_->name()) recording.incoming->trace->add(span);
    }
  }
  if (!incoming.request().traced) return;
  spans.resize(std::min(spans.size(), kMaxSpansPerReply));
  for (Span& span : spans) span.start = Time(span.start - incoming.arrived);
  reply.spans = std::move(spans);
  reply.elapsed = now - incoming.arrived;
}

Future<Answer> Recorder::serve(const IncomingPtr& incoming, const op::RecordSpans& record) {
  if (!incoming->request().traced || record.span < Duration::zero() || record.span > kLongestRecording) {
    throw invalid_argument("a recording needs a trace, and lasts at most {}",
                           human_duration(kLongestRecording));
  }
  if (recordings_.size() >= kMaxRecordings) {
    throw resource_exhausted("{} recordings are running already", kMaxRecordings);
  }
  return recordings_.emplace_back(Recording{incoming, host_->now() + record.span, {}}).done.future();
}

void Recorder::on_tick(Time now) {
  recordings_.remove_if([now](const Recording& recording) {
    const bool over = now >= recording.ends || recording.incoming->abandoned();
    if (over) recording.done.set_value({});
    return over;
  });
}

Time Recorder::next_tick() const {
  Time next = kNever;
  for (const Recording& recording : recordings_) {
    next = std::min(next, recording.incoming->abandoned() ? Time::min() : recording.ends);
  }
  return next;
}

}  // namespace tensorhold
