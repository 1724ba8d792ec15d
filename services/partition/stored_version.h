// A partition's share of a version, as it comes from a checkpoint or from another copy.
#pragma once

#include "services/partition/entry.h"
#include "services/partition/loader.h"

namespace tensorhold {

struct StoredVersion {
  // A publication of format 1 becomes a version whose parts all lie at its home, with the same id every time.
  static StoredVersion from(Loaded loaded, PartitionId partition);

  // The change that makes it current again, if it was. Its old readers have no hold on it.
  std::optional<change::Publish> comeback() const;

  ObjectKey key;
  change::PutParts put;
  std::optional<PublishedVersion> version;  // at the home
  bool is_current = false;
  double rolled_back = 0;
};

}  // namespace tensorhold
