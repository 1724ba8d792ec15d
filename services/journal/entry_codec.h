// Entries as the bytes of a journal. docs/formats.md specifies them.
#pragma once

#include "services/journal/journal.h"
#include "services/partition/entry.h"

namespace tensorhold {

// All but the number, which is in the record's header. For tensors on a GPU these wait for it.
void write_entry(const Entry& entry, Journal::Draft& draft);
void write_page(const Page& page, Journal::Draft& draft);

// Takes any bytes, and throws kInvalidArgument for those that are no entry. The rules of steps are left out.
// The pages of an Install are read when they are asked for, which must be before the reader goes on.
Entry read_entry(SegmentReader& reader, const SegmentReader::Entry& stored);

}  // namespace tensorhold
