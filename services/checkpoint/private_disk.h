// A disk whose files can be opened even when clients have taken every descriptor of the process.
#pragma once

#include <memory>

#include "core/io/disk.h"

namespace tensorhold {

// Spare descriptors would not do: the network's thread accepts a waiting connection on any that is freed. So
// the calls to `disk` run on a thread that has a table of descriptors to itself, as Linux allows from 5.9 on.
std::shared_ptr<Disk> with_own_descriptors(std::shared_ptr<Disk> disk);

}  // namespace tensorhold
