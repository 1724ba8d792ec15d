// What the copy that a Mirror keeps remembers, in its metadata.
//
// Note [Marks]
// Each shard of the copy has a mark: the cursor up to which it has the source's changes. A shard takes a new
// mark just after the rows that the mark speaks of, so whatever it goes back to, the two agree. A mirror
// therefore keeps nothing itself: it reads all the marks, and goes on from the earliest.
//
// A mark also has a random token, and a shard refuses an import unless its mark is still the one that the
// mirror has read. So a mirror notices a shard that went back meanwhile, and never puts older rows over those
// of another mirror.
//
// A table that takes files of changes has the last file's cursor as its mark.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>

#include "protocol/specs/object_spec.h"

namespace tensorhold {

inline constexpr const char* kMirrorTimeKey = "tensorhold.mirror_time";  // in Unix seconds

inline constexpr const char* kMirrorSourceKey =
    "tensorhold.mirror_source";                                 // its cluster's id, and its generation
inline constexpr const char* kCursorKey = "tensorhold.cursor";  // that a file of changes reaches

// Empty if it has none.
inline std::string mark_of(const SetSpec& spec) {
  const auto mark = spec.metadata.find(spec.is_mirror() ? kMirrorMarkKey : kCursorKey);
  return mark != spec.metadata.end() ? mark->second : "";
}

// The seconds for which the copy may lack changes.
inline std::optional<double> mirror_lag_of(const SetSpec& spec, double unix_now) {
  const auto text = spec.metadata.find(kMirrorTimeKey);
  if (text == spec.metadata.end()) return std::nullopt;
  double time = 0;
  std::from_chars(text->second.data(), text->second.data() + text->second.size(), time);
  return std::max(unix_now - time, 0.0);
}

}  // namespace tensorhold
