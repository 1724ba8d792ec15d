// Entries as the bytes of a journal, and as parcels for the next copy. docs/formats.md specifies them.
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

// A parcel is an entry in the same form, with its pages inside and its large tensors aligned, so that reading
// copies none. It refers to pages and the parts of versions, and has a copy of all else.
Payload to_parcel(const Entry& entry, BufferPool& pool);
Payload to_parcel(const Page& page, BufferPool& pool);

// These take any bytes too.
Entry entry_in(const Tensor& parcel);
Page page_in(const Tensor& parcel);

// The tensors of a version.

}  // namespace tensorhold
