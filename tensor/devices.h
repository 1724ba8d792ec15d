// The GPUs of this process, as its owner and its client see them. Thread-safe; nothing here blocks on a
// stream. Functions that take a device throw as require_device() does.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorhold/device.h"
#include "tensorhold/error.h"
#include "tensorhold/time.h"

namespace tensorhold {

// Throws kInvalidArgument, naming the device and saying why, if this process cannot use it.
void require_device(Device device);

// The GPUs that have been asked for so far. It never starts the driver.
std::vector<Device> devices_in_use();

// Bounds the bytes of our tensors on a GPU; 0 lifts the bound. Beyond it, allocating throws
// kResourceExhausted.
void set_device_memory_limit(Device device, std::uint64_t bytes);

// The kUnavailable of work that failed on some GPU after its call had returned. Each is reported once:
// here, or by the next operation on that GPU if that comes first. It never starts the driver.
std::optional<Error> take_device_error();

// Freeing pinned memory makes the process wait for the GPU, so it is freed only after the GPU has been idle
// for this many trims.
inline constexpr std::uint64_t kTrimsThatPinnedMemoryOutlasts = 12;

// Gives back, in the background, the device memory that has not been needed since the previous call, and the
// pinned memory of an idle GPU. It never starts the driver.
void trim_devices();

// Calls trim_devices(), unless this function did so less than `period` before `now`.
void trim_devices_every(Duration period, Time now);

struct DeviceStats {
  std::string name;                  // the card's
  std::uint64_t bytes_in_use = 0;    // by our tensors
  std::uint64_t bytes_reserved = 0;  // taken from the driver, in use or not
  std::uint64_t limit_bytes = 0;     // 0 for none
  std::uint64_t pinned_bytes = 0;    // host memory for staging, in use or not
  std::uint64_t stream_waits = 0;    // how often one of its streams was made to wait for another
  std::uint64_t cache_hits = 0;      // of constant_on()
  std::uint64_t cache_misses = 0;
  std::string failure;  // of a GPU that is lost to this process
};

// Of a GPU. In a NoDriverScope, what only the driver knows may be stale while that is blocked.
DeviceStats stats_of(Device device);

}  // namespace tensorhold
