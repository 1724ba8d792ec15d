// GPU memory that Python and Tensorhold lend each other.
//
// Note [The caller's stream]. Python has no current stream, but torch has, and the package tells us which: a
// torch tensor is wrapped on it, so that our work takes its place among torch's in both directions. DLPack's
// handshake only puts a stream of ours behind the producer's. Nothing in it makes the producer wait for us,
// so for any other library's array the host waits, before the array goes back to its owner.
#pragma once

#include <cstdint>
#include <forward_list>
#include <optional>
#include <vector>

#include "binding/runtime/interpreter.h"
#include "tensorhold/stream.h"
#include "tensorhold/tensor.h"

namespace tensorhold::python {

// Torch's current stream if torch uses CUDA, and else the default one.
Stream callers_stream(Device device);

// From a device's index and the number that DLPack has for a stream.
Stream to_stream(int index, std::uintptr_t handle);

// A StreamScope for each of several devices.
class StreamScopes {
 public:
  // The first stream of a device stays its current one.
  void add(Stream stream);

 private:
  std::vector<Device> devices_;
  std::forward_list<StreamScope> scopes_;  // the innermost first, so they end in order
};

// A GPU array while we use it.
struct Loan {
  Tensor tensor;
  Stream stream;
  bool foreign = false;  // its library knows nothing of `stream`
  bool filled = false;   // we write to it
  nb::object stand_in;   // if we cannot use its GPU: `tensor` is on the host, and this delivers it
};

// Puts the caller's later work behind ours on these arrays. It waits only for those that are foreign.
void hand_back(const std::vector<Loan>& loans);

// Hands back only the stand-ins, and raises nothing.
void deliver_stand_ins(const std::vector<Loan>& loans) noexcept;

// Gives None if there are no loans, and otherwise an object whose hand_back() returns them.
nb::object from_loans(std::vector<Loan> loans);

// The native half of ps.DeviceArray.
class DeviceTensor {
 public:
  explicit DeviceTensor(Tensor tensor) : tensor_(std::move(tensor)) {}

  const Tensor& tensor() const { return tensor_; }

  // For our own use, on the caller's stream, which is put behind those that may have written to it.
  Loan borrow() const;

  // For a consumer of DLPack that works on `stream`, or orders itself.
  nb::object lend(std::optional<Stream> stream, bool copy);

 private:
  Tensor tensor_;
  std::vector<Stream> writers_;
};

nb::object to_device_array(Tensor tensor);

void bind_devices(nb::module_& module);

}  // namespace tensorhold::python
