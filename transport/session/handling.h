// All that the transport knows about what a request asks for.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/text.h"

namespace tensorhold {

// What a request does to its owner. A client that ends finishes the last three kinds first.
enum class Effect : std::uint8_t {
  kReads,
  kChanges,       // what hangs on the caller's lease, or as one step of a call that the caller waits for
  kWrites,        // what outlasts the client
  kPushes,        // a write of gradients
  kRunsFunction,  // may write anything. Without a deadline it may be meant never to end
};

// When a request goes again after its lease has ended. Each kind also covers the cases of kRetryIfNotRun.
enum class Retry : std::uint8_t {
  kRetryIfNotRun,      // the owner restarted, and the request provably did not run
  kRetryInSession,     // the owner restarted and lost nothing, so its session tells whether the write ran
  kRetryAfterRestart,  // running it twice does no harm
  kRetryAlways,        // it leaves nothing beyond its lease, so it also survives an expired lease
};

// How a request relates to the state that checkpoints hold, and so to rollbacks. See Note [News].
enum class Rollback : std::uint8_t {
  kStateless,   // touches none of that state
  kUsesState,   // touches it: the client is told of later rollbacks, and the last checkpoint waits for it
  kBringsNews,  // also fails with RolledBack, until a caller has seen the news
  kClearsNews,  // replaces the state, so an earlier rollback need not be reported
};

enum class Lending : std::uint8_t {
  kCopied,    // the owner gets its own copy of the payload
  kLendable,  // the owner neither keeps nor trusts the bytes, so it may read them in the client's memory
};

// The views refer to the operation that is described.
struct Handling {
  bool is_write() const { return effect >= Effect::kWrites; }
  bool uses_state() const { return rollback != Rollback::kStateless; }

  // For a person: "push 'mlp'".
  std::string describe() const {
    constexpr std::size_t kLongestSubject = 100;
    if (subject.empty()) return std::string(method);
    return std::string(method) + " '" + printable(subject.substr(0, kLongestSubject)) + "'";
  }

  std::string_view method = "request";  // the label in metrics, events and traces
  std::string_view subject;             // the function or named object, or ""
  Effect effect = Effect::kChanges;
  Retry retry = Retry::kRetryIfNotRun;
  Rollback rollback = Rollback::kStateless;
  Lending lending = Lending::kCopied;
};

}  // namespace tensorhold
