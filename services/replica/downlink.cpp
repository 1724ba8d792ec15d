#include "services/replica/downlink.h"

namespace tensorhold {
namespace {

constexpr std::uint64_t kMostUnconfirmed = std::uint64_t{32} << 20;
constexpr Duration kPauseBeforeResending = std::chrono::milliseconds(10);
constexpr Duration kLongestFailing = std::chrono::seconds(3);

}  // namespace

Future<Response> NextCopy::send(op::Relay::Kind kind, std::uint64_t number, Payload payload,
                                std::string name) const try {
  const ContextScope nobodys({.observed = false});
  return submit(*requester, owner,
                {.operation =
                     op::Relay{store.partition, epoch, store.copy, kind, number, std::move(name), delivery},
                 .payload = std::move(payload),
                 .holds_barrier = false})
      .response;
} catch (const Error& closed) {
  return failed_future<Response>(closed);
}

Payload payload_of(Tensor frozen) {
  Payload payload;
  if (frozen.size() > 0) payload.add(std::move(frozen));
  return payload;
}

void Downlink::send(const ParcelLog& log) {
  if (retry_at_ != kNever && host_->now() < retry_at_) return;
  retry_at_ = kNever;
  while (sent_ < log.last() && log.weight_up_to(sent_) - log.weight_up_to(confirmed_) < kMostUnconfirmed) {
    const std::uint64_t number = ++sent_;
    to_.send(op::Relay::Kind::kParcel, number, log.at(number))
        .on_done([loop = host_->loop, weak = weak_from_this(), attempt = attempt_,
                  number](const Future<Response>& done) {
          loop->post([weak, attempt, number, done] {
            if (const auto self = weak.lock()) self->on_reply(attempt, number, done);
          });
        });
  }
}

void Downlink::on_reply(std::uint64_t attempt, std::uint64_t number, const Future<Response>& reply) {
  const Error* const error = reply.error();
  if (error == nullptr && number > confirmed_) {
    confirmed_ = number;
    is_full_ = reply.get().as<result::Number>() != 0;
    last_confirmation_ = host_->now();
    sent_ = std::max(sent_, number);
    failing_since_ = kNever;
    last_error_.reset();
    on_news_();
  } else if (error != nullptr && attempt == attempt_) {
    ++attempt_;
    sent_ = confirmed_;
    retry_at_ = host_->now() + kPauseBeforeResending;
    if (sent_ < number) failing_since_ = std::min(failing_since_, host_->now());
    last_error_ = *error;
  }
}

const Error* Downlink::failure() const {
  const bool is_lost = last_error_ && last_error_->code() == Code::kNotFound;
  return is_lost || (failing_since_ != kNever && host_->now() >= failing_since_ + kLongestFailing)
             ? &*last_error_
             : nullptr;
}

}  // namespace tensorhold
