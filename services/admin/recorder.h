// Spans on their way back to callers: those of a traced request, and those of all requests for `psctl trace`.
#pragma once

#include <list>
#include <vector>

#include "protocol/incoming_request.h"
#include "services/partition/host.h"

namespace tensorhold {

// Confined to the loop.
class Recorder {
 public:
  static constexpr std::size_t kMaxRecordings = 16;
  static constexpr Duration kLongestRecording = std::chrono::hours(1);
  static constexpr std::size_t kMaxSpansPerReply = 50'000;  // the earliest are kept

  explicit Recorder(HostPtr host) : host_(std::move(host)) {}

  // Gives the request a trace, if anyone wants its spans.
  void on_admitted(IncomingRequest& incoming) const;

  // Closes the request's trace, and puts into `reply` what its caller asked for.
  void on_answered(const IncomingRequest& incoming, Time now, Reply& reply) const;

  Future<Answer> serve(const IncomingPtr& incoming, const op::RecordSpans& record);

  void on_tick(Time now);
  Time next_tick() const;

 private:
  struct Recording {
    IncomingPtr incoming;
    Time ends;
    Promise<Answer> done;
  };

  HostPtr host_;
  std::list<Recording> recordings_;
};

}  // namespace tensorhold
