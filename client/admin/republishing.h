// Publishing the version that a backup has, on owners of any number.
#pragma once

#include "storage/backup_folder.h"
#include "tensorhold/client.h"

namespace tensorhold {

// With `replaces` it takes the place of the current version, all at once. It blocks, and holds a few parts in
// memory at a time.
void republish(const Client& client, const Gathered& stored, bool replaces, const BytesDone& done);

}  // namespace tensorhold
