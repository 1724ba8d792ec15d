// Publishing the version that a backup has, on owners of any number.
#pragma once

#include "storage/backup_folder.h"
#include "tensorhold/client.h"

namespace tensorhold {

// Later versions get numbers above `highest` too. It blocks, and holds a few parts in memory at a time.
void republish(const Client& client, const Gathered& stored, std::int64_t highest, const BytesDone& done);

}  // namespace tensorhold
