// A payload that arrives chunk by chunk, into a buffer of its own.
#pragma once

#include <cstdint>
#include <memory>

#include "core/async/executor.h"
#include "transport/payload/payload.h"

namespace tensorhold {

// A host buffer for a payload that will go on to `device`, or null for no bytes. Throws kResourceExhausted.
std::shared_ptr<Storage> landing_buffer(std::uint64_t bytes, BufferPool& pool, Device device);

// The payload that is all of `buffer`, which may be null.
Payload payload_over(std::shared_ptr<Storage> buffer);

// An owner's loop serves every client, so it leaves the copying of a long payload to helpers. It does not
// depend on them: they may be busy with functions. So the loop copies the chunks that no helper has begun
// when too many wait or the last has come, and waits only for a copy that is under way.
class Arrival {
 public:
  // `helpers` may be null, and must outlive the arrival. Throws kResourceExhausted.
  Arrival(std::uint64_t bytes, BufferPool& pool, Device device = {}, Executor* helpers = nullptr);

  // A chunk that has no `keep` is copied before this returns. Throws kInvalidArgument, changing nothing, for
  // a chunk of an impossible size.
  void append(const Buffer& chunk);

  // If so, all the bytes are in the buffer, and no helper holds it.
  bool whole() const { return filled_ == sink_.bytes(); }

  const std::shared_ptr<Storage>& buffer() const { return buffer_; }  // null if there are no bytes

 private:
  class Backlog;

  std::shared_ptr<Storage> buffer_;
  Payload sink_;
  std::uint64_t filled_ = 0;
  Executor* helpers_;
  std::shared_ptr<Backlog> backlog_;  // from the first chunk that is left to helpers
};

}  // namespace tensorhold
