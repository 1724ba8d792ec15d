// Which streams our own threads use, and how foreign work is put in order with ours. None of it waits for
// a stream, and for host tensors it does nothing.
#pragma once

#include <optional>
#include <utility>

#include "core/async/thread_state.h"
#include "tensorhold/future.h"
#include "tensorhold/stream.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// Until the end of the scope, this thread's current stream of every GPU is a pool stream. It allocates
// nothing and touches no GPU, so it may wrap every task. A coroutine must not suspend inside it.
class PoolStreams {
 private:
  detail::StreamChoice choice_{std::nullopt};
};

inline bool may_call_driver() { return ThreadState::current().may_call_driver; }

// Until the end of the scope, this thread may hold, drop and pass on GPU tensors, also in futures, but give a
// GPU no work. See Note [Driver calls].
class NoDriverScope {
 public:
  NoDriverScope() : outer_(std::exchange(ThreadState::current().may_call_driver, false)) {}
  NoDriverScope(const NoDriverScope&) = delete;
  NoDriverScope& operator=(const NoDriverScope&) = delete;
  ~NoDriverScope() { ThreadState::current().may_call_driver = outer_; }

 private:
  bool outer_;
};

// Throws kInvalidArgument while `stream` is being captured in a CUDA graph, which could not replay our calls.
void require_not_captured(Stream stream);

// Readies `tensor` for kernels that we do not see: `stream` waits for its last write, and its memory is
// neither reused nor overwritten by us before `stream` has done what it has by then been given.
void order_after(Stream stream, const Tensor& tensor);

// The same for the value of a complete future (`*state_of(future)`), as get() does for the current streams.
void order_after(Stream stream, const detail::FutureCore& future);

// Counts what the current stream has been given as a write to `tensor`, for after kernels that we do not
// see. Freezing a tensor, taking its snapshot and completing a future with it all do that.
void note_written(const Tensor& tensor);

}  // namespace tensorhold
