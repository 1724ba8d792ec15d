// When a client asks a silent owner again, and when it suspects the connection itself.
#pragma once

#include <algorithm>
#include <chrono>

#include "tensorhold/time.h"

namespace tensorhold {

// A retry only asks: it repeats a hello, a probe or a bye. Packets go again only after a probe has proved
// their loss, so a timer that fires too early costs little.
class RetryTimer {
 public:
  static constexpr Duration kShortestWait = std::chrono::milliseconds(20);

  Time due() const { return due_; }

  // A hello is dropped until the connection stands, which on one host takes well under a millisecond.
  void start_for_hello(Time now) { set(std::chrono::milliseconds(1), now); }
  void restart(Time now) { set(first_wait(), now); }
  void back_off(Time now) { set(std::min(wait_ * 2, kLongestWait), now); }
  void stop() { due_ = kNever; }

  // Restarts the timer unless it is due sooner anyway.
  void hurry(Time now) {
    if (due_ > now + first_wait()) restart(now);
  }

  void on_reply(Duration waited) { usual_wait_ += (std::min(waited, kShortestWait) - usual_wait_) / 8; }

  // Replies were slow because of the losses, and more losses may follow.
  void on_loss(Time now) {
    usual_wait_ = {};
    restart(now);
  }

  // --- Silence: the time since the first question that the owner has not answered ---

  void on_asked(Time now) {
    if (silent_since_ != kNever) return;
    silent_since_ = now;
    redial_after_ = kFirstRedial;
  }
  void on_heard() { silent_since_ = kNever; }
  Duration silence(Time now) const {
    return silent_since_ == kNever ? Duration::zero() : now - silent_since_;
  }

  // True once for each redial that is due.
  bool take_redial(Time now) {
    if (silent_since_ == kNever || now < silent_since_ + redial_after_) return false;
    redial_after_ += std::min(redial_after_, kLongestRedial);
    return true;
  }

 private:
  static constexpr Duration kLongestWait = std::chrono::milliseconds(250);
  static constexpr Duration kFirstRedial = std::chrono::seconds(3);
  static constexpr Duration kLongestRedial = std::chrono::seconds(30);

  // Follows the owner's pace. Otherwise a crowded owner's clients would add a probe, and a wake-up of their
  // own, to nearly every request.
  Duration first_wait() const { return std::clamp(8 * usual_wait_, kShortestWait, 4 * kShortestWait); }

  void set(Duration wait, Time now) {
    wait_ = wait;
    due_ = now + wait;
  }

  Time due_ = kNever;
  Duration wait_{};
  Duration usual_wait_{};  // for a reply, lately
  Time silent_since_ = kNever;
  Duration redial_after_{};
};

}  // namespace tensorhold
