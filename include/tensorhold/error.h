// The one exception type. It is thrown by calls that wait, and carried as a value by futures.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tensorhold {

// Sorted by what the caller does next. The numbers travel on the wire.
enum class Code : std::uint8_t {
  kTimeout,            // the deadline passed while the owner was there
  kUnavailable,        // the deadline passed while the owner could not be reached
  kInvalidArgument,    // fix the request
  kNotFound,           // no such member, function, method or name
  kConflict,           // the request contradicts what exists
  kStale,              // the round closed without this push
  kExpired,            // the lease or ticket ended, or the object was freed
  kOwnerLost,          // the owner restarted, and the reference or request died with it
  kRolledBack,         // the owner went back to a checkpoint
  kRemoteError,        // the function threw
  kResourceExhausted,  // a limit was reached
  kPermissionDenied,   // the caller may not do this
  kClosed,             // use after close or release
};

// What became of the request. The numbers travel on the wire.
enum class Outcome : std::uint8_t { kNotRun, kRan, kUnknown, kPartial };

std::string_view name_of(Code code);        // "Timeout", "InvalidArgument", ...
std::string_view name_of(Outcome outcome);  // "not_run", "ran", "unknown", "partial"

// What a remote function threw.
struct Thrown {
  std::string type;
  std::string text;
  std::string traceback;
};

// Immutable, cheap to copy, and safe to share between threads.
class Error : public std::exception {
 public:
  struct Details {
    Code code = Code::kInvalidArgument;
    std::string message;
    std::string owner;  // empty when no owner was involved
    Outcome outcome = Outcome::kNotRun;
    std::map<std::string, Outcome> outcomes;  // by owner, when the request went to several
    Thrown thrown;                            // for kRemoteError

    // Of a kInvalidArgument: nothing is wrong but the size, as with a name that is too long.
    bool past_limit = false;

    // Of a kRolledBack, for each owner that it stands for: whether a caller has seen it. Until one has, the
    // client tells it again.
    std::vector<std::shared_ptr<std::atomic<bool>>> seen;
  };

  Error(Code code, std::string message);
  explicit Error(Details details);

  // A kRemoteError with outcome kRan.
  static Error remote(Thrown thrown);

  // The exception in flight: an Error as it is, std::bad_alloc as kResourceExhausted, and any other
  // as kRemoteError. Call it inside a catch block.
  static Error current();

  const char* what() const noexcept override { return details_->message.c_str(); }
  Code code() const { return details_->code; }
  const std::string& owner() const { return details_->owner; }
  Outcome outcome() const { return details_->outcome; }
  const Details& details() const { return *details_; }

  // A copy that says where it happened and what became of the request.
  Error at(std::string owner, Outcome outcome) const;

  // Sets Details::seen. Futures call it.
  void mark_seen(bool seen) const {
    for (const auto& flag : details_->seen) *flag = seen;
  }

 private:
  std::shared_ptr<const Details> details_;
};

}  // namespace tensorhold
