// An Upload for a writer that may not call the driver. See Note [Driver calls].
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "tensor/streams/staging.h"

namespace tensorhold {

// It gathers what arrives into a few batches, which the GPU's courier sends on. One thread at a time may
// use it, and only the constructor calls the driver.
class Feed {
 public:
  // Takes its place in the current stream, as an Upload does. About `bytes` will be written.
  Feed(std::vector<Tensor> tensors, std::uint64_t bytes);

  Device device() const { return device_; }

  // Complete once the GPU has room for these bytes to wait for it. See pace().
  const Future<>& room() const { return room_; }

  // A run of one of its tensors, which lies at its offset from `host`. That is free again on return.
  void write(const StagedRun& run, const std::byte* host);

  // Call it once, and last. The future completes when all is enqueued and the stream waits for it, or else
  // fails when nothing touches the tensors any more.
  Future<> finish();

 private:
  // The courier's, from the first batch on.
  struct Outlet {
    Upload upload;
    std::optional<Error> failure;
  };
  struct Batch {
    std::shared_ptr<Storage> buffer;
    std::deque<Tensor> tensors;  // that the runs point to
    std::vector<StagedRun> runs;
  };

  bool continues_batch(const StagedRun& run) const;
  void start_run(const StagedRun& run);
  void send_batch();

  const Device device_;
  const std::size_t batch_bytes_;
  const std::shared_ptr<Outlet> outlet_;
  const Future<> room_;
  std::shared_ptr<Batch> batch_;
  const Tensor* last_written_ = nullptr;
};

}  // namespace tensorhold
