// The way from one copy to the next.
#pragma once

#include <memory>

#include "protocol/submission.h"
#include "services/replica/means.h"
#include "services/replica/parcel_log.h"

namespace tensorhold {

// Another copy, in one epoch.
struct NextCopy {
  Future<Response> send(op::Relay::Kind kind, std::uint64_t number = 0, Payload payload = {},
                        std::string name = {}) const;

  Requester* requester = nullptr;
  MemberIndex owner = 0;
  StoreId store;
  std::uint64_t epoch = 0;
  std::uint64_t delivery = 0;  // of the folder that is being sent
};

Payload payload_of(Tensor frozen);

// Sends a log's parcels in order. After any failure it starts again from the first that is not confirmed, and
// the receiver passes over those that it has. Confined to the loop.
class Downlink : public std::enable_shared_from_this<Downlink> {
 public:
  // The receiver has all up to `confirmed`. `on_news` is called after each confirmation.
  Downlink(HostPtr host, NextCopy to, std::uint64_t confirmed, Task on_news)
      : host_(std::move(host)),
        to_(to),
        on_news_(std::move(on_news)),
        confirmed_(confirmed),
        sent_(confirmed) {}

  const NextCopy& to() const { return to_; }
  std::uint64_t confirmed() const { return confirmed_; }

  // Whether the last confirmation has told of a copy with no more room for objects, and when that came.
  bool is_full() const { return is_full_; }
  Time last_confirmation() const { return last_confirmation_; }

  void send(const ParcelLog& log);
  Time next_attempt() const { return retry_at_; }  // call send() then

  // Why the receiver is of no more use, although it may be alive: it has lost its copy, or takes nothing.
  const Error* failure() const;

 private:
  void on_reply(std::uint64_t attempt, std::uint64_t number, const Future<Response>& reply);

  const HostPtr host_;
  const NextCopy to_;
  const Task on_news_;
  std::uint64_t confirmed_;
  std::uint64_t sent_;
  std::uint64_t attempt_ = 0;
  bool is_full_ = false;
  Time last_confirmation_;
  Time retry_at_ = kNever;
  Time failing_since_ = kNever;
  std::optional<Error> last_error_;
};

}  // namespace tensorhold
