// The two kinds of failure. What a user, peer or disk can cause is an Error, made here with a formatted
// message. A broken invariant of ours aborts.
#pragma once

#include <fmt/format.h>

#include <source_location>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>

#include "tensorhold/error.h"

namespace tensorhold {

template <Code kCode>
struct ErrorMaker {
  template <class... Args>
  Error operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return Error(kCode, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline constexpr ErrorMaker<Code::kTimeout> timed_out;
inline constexpr ErrorMaker<Code::kUnavailable> unavailable;
inline constexpr ErrorMaker<Code::kInvalidArgument> invalid_argument;
inline constexpr ErrorMaker<Code::kNotFound> not_found;
inline constexpr ErrorMaker<Code::kConflict> conflict;
inline constexpr ErrorMaker<Code::kStale> stale;
inline constexpr ErrorMaker<Code::kExpired> expired;
inline constexpr ErrorMaker<Code::kOwnerLost> owner_lost;
inline constexpr ErrorMaker<Code::kRolledBack> rolled_back;
inline constexpr ErrorMaker<Code::kResourceExhausted> resource_exhausted;
inline constexpr ErrorMaker<Code::kPermissionDenied> permission_denied;
inline constexpr ErrorMaker<Code::kClosed> already_closed;

// For an argument beyond a fixed limit, which no owner could take however idle it is.
template <class... Args>
Error past_limit(fmt::format_string<Args...> format, Args&&... args) {
  return Error({.message = fmt::format(format, std::forward<Args>(args)...), .past_limit = true});
}

// A type as its source spells it.
std::string demangled(const std::type_info& type);

[[noreturn]] void abort_on(const char* broken, std::source_location at);

// Never use this for a condition that received bytes can decide: a peer could then abort the process.
inline void invariant(bool holds, const char* what,
                      std::source_location at = std::source_location::current()) {
  if (!holds) abort_on(what, at);
}

}  // namespace tensorhold
