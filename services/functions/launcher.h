// Starts a function: the kernel for its arguments' device, on streams that are ready for them.
#pragma once

#include <vector>

#include "tensorhold/function.h"
#include "tensorhold/stream.h"

namespace tensorhold {

// Constant. A hosted object may keep device memory that its methods change in place, unseen by us. So the
// calls that have a turn on one share a stream on each GPU; any other call gets one from the pool.
class Launcher {
 public:
  explicit Launcher(const std::vector<Device>& gpus);

  // Under PoolStreams. Throws kInvalidArgument for GPU tensors that the function does not take.
  Future<Value> launch(const Function& function, Invocation& call, bool has_objects) const;

 private:
  Future<Value> launch_on_object_streams(const Function& function, Invocation& call,
                                         std::size_t chosen) const;

  std::vector<Stream> object_streams_;
};

}  // namespace tensorhold
