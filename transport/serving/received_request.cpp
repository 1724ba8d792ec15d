#include "transport/serving/received_request.h"

#include "core/fail.h"

namespace tensorhold {

Future<> ReceivedRequest::when_abandoned() {
  if (abandoned()) return ready_future();
  if (!abandonment_) abandonment_.emplace();
  return abandonment_->future();
}

void ReceivedRequest::abandon() {
  if (!abandoned_.exchange(true) && abandonment_) abandonment_->set_value();
}

void ReceivedRequest::require_wanted(Time now) const {
  require_in_time(now);
  if (abandoned()) {
    throw already_closed("{} was given up before it could start", handling.describe());
  }
}

void ReceivedRequest::require_in_time(Time now) const {
  if (now >= deadline) {
    throw timed_out("the deadline of {} passed before it could start", handling.describe());
  }
}

void ReceivedRequest::note(const std::string& owner, const char* name, Time start, Time end) const {
  if (!trace) return;
  const std::string what = handling.describe();
  trace->add({owner, name != nullptr ? name : what, what, start, end - start});
}

}  // namespace tensorhold
