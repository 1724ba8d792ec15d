#include "transport/serving/incoming_request.h"

#include "core/fail.h"

namespace tensorhold {

Future<> IncomingRequest::when_abandoned() {
  if (abandoned()) return ready_future();
  if (!abandonment_) abandonment_.emplace();
  return abandonment_->future();
}

void IncomingRequest::abandon() {
  if (!abandoned_.exchange(true) && abandonment_) abandonment_->set_value();
}

void IncomingRequest::require_wanted(Time now) const {
  require_in_time(now);
  if (abandoned()) {
    throw already_closed("{} was given up before it could start", describe(request().operation));
  }
}

void IncomingRequest::require_in_time(Time now) const {
  if (now >= deadline) {
    throw timed_out("the deadline of {} passed before it could start", describe(request().operation));
  }
}

void IncomingRequest::note(const std::string& owner, const char* name, Time start, Time end) const {
  if (!trace) return;
  const std::string what = describe(request().operation);
  trace->add({owner, name != nullptr ? name : what, what, start, end - start});
}

}  // namespace tensorhold
