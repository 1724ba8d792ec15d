// Text that comes from users, and text that goes to them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorhold/time.h"

namespace tensorhold {

inline constexpr std::size_t kMaxNameBytes = 1024;

bool is_utf8(std::string_view text);

// The same on every machine and in every release.
std::uint64_t stable_hash(std::string_view bytes);

// Throws kInvalidArgument unless `name` is UTF-8 of 1 to kMaxNameBytes bytes. `what` starts the message.
void check_name(std::string_view what, std::string_view name);

// `text` with control characters and broken UTF-8 written as escapes: safe on a terminal or a log line.
std::string printable(std::string_view text);

// A JSON string, with its quotes. Broken UTF-8 becomes U+FFFD.
std::string json_quoted(std::string_view text);

// The parts between commas, without the spaces around them. Empty parts are left out.
std::vector<std::string> split_commas(std::string_view text);

// "'a', 'b', 'c'", cut short after a dozen.
std::string quoted_list(const std::vector<std::string>& names);

// "; did you mean 'x'?" for the candidate closest to a mistyped word, or "" if none is close.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates);

// "250ms", "1.5s", "10m", "2h", "1h30m", or a bare number of seconds. Throws kInvalidArgument.
Duration parse_duration(std::string_view text);

// "512MiB", "16GiB", "1.5 GB", "8G" (which is GiB), or a bare number of bytes. Throws kInvalidArgument.
std::uint64_t parse_bytes(std::string_view text);

std::string human_duration(Duration duration);  // "250ms", "9.5s", "3m12s"
std::string utc_time(double unix_seconds);      // "2026-01-31T12:00:00Z"
std::string human_bytes(std::uint64_t bytes);   // "512 B", "1.5 MiB"

}  // namespace tensorhold
