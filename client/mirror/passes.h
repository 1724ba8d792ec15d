// One pass of a Mirror, for each kind of object. See Note [Marks].
#pragma once

#include <optional>
#include <string>

#include "client/handle.h"
#include "tensorhold/mirror.h"

namespace tensorhold {

struct MirrorPass {
  // The source's metadata, for a copy that has all changes up to `time`.
  static Metadata metadata(const Handle& source, std::string mark, std::string time);

  // Throws kConflict unless the copy is a mirror's, is of this source or its cluster, and `fits`.
  void require_own(const Handle& source, const Handle& copy, bool fits) const;

  const Client& target;
  const std::string& name;
  Duration timeout;
  std::string start;  // in Unix seconds
  bool takes_over;
};

// `copy` is empty if the target has none yet.
Synced sync_table(const MirrorPass& pass, const Table& source, const std::optional<Table>& copy);

// `written` is the mark that the last pass left, or empty if that failed. It is set for the next.
Synced sync_set(const MirrorPass& pass, const ParameterSet& source, const std::optional<ParameterSet>& copy,
                std::string& written);

}  // namespace tensorhold
