// The double as a library that takes CUDA's place when it is loaded: through ctypes, or by `psd --plugin`.
// Load it before anything asks for a GPU. Its functions are those of the rig, with a device's index and a
// stream's handle, where null is the default stream.
#include <cstring>
#include <memory>

#include "device/rig.h"
#include "tensorhold/version.h"

namespace tensorhold {

class Registry;

namespace {

[[gnu::constructor]] void install() { double_rig().install(); }

struct Read {
  Stream stream;
  std::shared_ptr<const std::byte> seen;
  std::size_t bytes;
};

Device gpu(int index) { return {Device::Kind::kCuda, static_cast<std::uint8_t>(index)}; }
Stream stream_of(int device, void* stream) { return Stream::wrap(gpu(device), stream); }

}  // namespace

extern "C" {

const char* tensorhold_plugin_version() { return kVersion; }
void tensorhold_plugin_register(Registry& /*registry*/) {}

void* double_allocate(int device, std::size_t bytes) { return double_rig().allocate(gpu(device), bytes); }
void* double_new_stream(int device) { return double_rig().new_stream(gpu(device)).native(); }

void double_stream_wait(int device, void* stream, void* other) {
  stream_of(device, stream).wait(stream_of(device, other));
}

void double_fill(int device, void* stream, void* to, std::int64_t count, float value, int delay_ms) {
  double_rig().fill(stream_of(device, stream), to, count, value, std::chrono::milliseconds(delay_ms));
}

void double_write(int device, void* stream, void* to, const void* host, std::size_t bytes) {
  double_rig().write(stream_of(device, stream), to, host, bytes);
}

// Pass the result to double_finish_read() once.
void* double_start_read(int device, void* stream, const void* from, std::size_t bytes) {
  return new Read{stream_of(device, stream), double_rig().read(stream_of(device, stream), from, bytes),
                  bytes};
}

// Blocks until the read's stream, and no other, has done its work.
void double_finish_read(void* started, void* host) {
  const std::unique_ptr<Read> read(static_cast<Read*>(started));
  double_rig().finish(read->stream);
  std::memcpy(host, read->seen.get(), read->bytes);
}

// Pass the results to double_open() once.
void* double_hold(int device, void* stream) {
  return new StreamGate(double_rig().hold(stream_of(device, stream)));
}
void* double_capture(int device, void* stream) {
  return new StreamGate(double_rig().capture(stream_of(device, stream)));
}
void double_open(void* gate) { delete static_cast<StreamGate*>(gate); }

void double_settle() { double_rig().settle(); }
void double_fail(int device, void* stream) { double_rig().fail(stream_of(device, stream)); }
void double_heal(int device) { double_rig().heal(gpu(device)); }
}

}  // namespace tensorhold
