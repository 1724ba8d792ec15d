// Two devices that keep CUDA's promises and no more, and the rig that works on them.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "device/double/driver.h"
#include "device/double/memory.h"
#include "device/double/streams.h"
#include "device/rig.h"
#include "tensor/gpu/backend.h"

namespace tensorhold {
namespace {

using Queue = DoubleStreams::Queue;
using Point = DoubleStreams::Point;

struct DoubleDevice {
  DoubleDevice(int index, DoubleStreams& streams, DoubleDriver& driver)
      : index(index), streams(streams), driver(driver), default_queue(streams.create(index)) {}

  Queue& queue(NativeStream stream) const {
    Queue& chosen = stream != nullptr ? *static_cast<Queue*>(stream) : default_queue;
    invariant(chosen.device() == index, "a stream is used with its own device");
    return chosen;
  }

  Error error_of(int fault) const {
    return unavailable("device 'cuda:{}' has failed: injected fault {}", index, fault)
        .at("", Outcome::kUnknown);
  }

  void check() const {
    if (const int fault = failure) throw error_of(fault);
  }

  // Once for each call that gives a stream work.
  void await_room(NativeStream stream) const {
    check();
    invariant(!queue(stream).captured, "a stream that is being captured is left alone");
    streams.await_room(queue(stream), driver.queue_length);
  }

  // A device that has failed skips its work, and waits for nothing.
  void enqueue(NativeStream stream, std::function<void()> work) {
    streams.enqueue(queue(stream), {.run = [this, work = std::move(work)] {
                      if (failure == 0) work();
                    }});
  }
  void hold(NativeStream stream, std::function<bool()> ready) {
    streams.enqueue(queue(stream),
                    {.ready = [this, ready = std::move(ready)] { return failure != 0 || ready(); }});
  }

  const int index;
  DoubleStreams& streams;
  DoubleDriver& driver;
  Queue& default_queue;
  DoubleMemory memory;
  std::atomic<int> failure = 0;
};

// Turns a kernel's addresses into those of the bytes.
class Translation {
 public:
  explicit Translation(DoubleMemory& memory) : memory_(memory) {}

  void operator()(kernels::Fill& kernel) const { move(kernel.to); }
  void operator()(kernels::Convert& kernel) const { move_all(kernel.from, kernel.to); }
  void operator()(kernels::Combine& kernel) const { move_all(kernel.a, kernel.b, kernel.to); }
  void operator()(kernels::PartialSums& kernel) const { move_all(kernel.from, kernel.to); }
  void operator()(kernels::FindNonFinite& kernel) const { move_all(kernel.from, kernel.found); }
  void operator()(kernels::FindTooLarge& kernel) const { move_all(kernel.from, kernel.found); }

  template <class Real, class Rule>
  void operator()(kernels::Update<Real, Rule>& kernel) const {
    auto& [first, second, third] = kernel.arrays.moments;
    move_all(kernel.arrays.gradient, kernel.arrays.weights, kernel.arrays.updated, first, second, third);
  }

 private:
  void move_all(auto&... addresses) const { (move(addresses), ...); }
  void move(GpuView& view) const { move(view.data); }

  template <class T>
  void move(T*& address) const {
    if (address != nullptr) address = reinterpret_cast<T*>(memory_.reach(address));
  }

  DoubleMemory& memory_;
};

class DoubleBackend final : public Backend {
 public:
  DoubleBackend(std::array<DoubleDevice, 2>& devices, int index)
      : devices_(devices), device_(devices[index]) {}

  std::string name() override { return "test double"; }
  Status status() override { return entered().failure; }
  Error error_of(Status fault) override { return device_.error_of(fault); }

  NativeStream create_stream() override { return &entered().streams.create(device_.index); }

  bool is_captured(NativeStream stream) override {
    entered().check();
    return device_.queue(stream).captured;
  }

  NativeEvent create_event() override {
    entered();
    return new Point;
  }

  void destroy_event(NativeEvent event) override {
    entered();
    delete static_cast<Point*>(event);
  }

  void record(NativeEvent event, NativeStream stream) override {
    entered().await_room(stream);
    device_.streams.enqueue(device_.queue(stream), {});
    *static_cast<Point*>(event) = device_.streams.now(device_.queue(stream));
  }

  bool observe(NativeEvent event) override {
    bool passed = false;
    entered().streams.announce([&] { passed = DoubleStreams::has_passed(*static_cast<Point*>(event)); });
    device_.check();
    return passed;
  }

  void wait(NativeStream stream, NativeEvent event) override {
    entered().await_room(stream);
    device_.hold(stream, [point = *static_cast<Point*>(event)] { return DoubleStreams::has_passed(point); });
  }

  // Both ends poison the block, which shows up any use outside of the stream's order.
  std::byte* allocate(std::size_t bytes, NativeStream stream) override {
    entered().await_room(stream);
    std::byte* block = device_.memory.allocate(bytes, &device_.queue(stream));
    device_.enqueue(stream, [this, block] { device_.memory.poison(block); });
    return block;
  }

  void release(std::byte* block, NativeStream stream) override {
    entered().await_room(stream);
    // The block is on offer only once its poisoning has its place in the stream.
    const auto offer = std::make_shared<std::atomic<std::uint64_t>>(0);
    device_.hold(stream, [offer] { return *offer != 0; });
    device_.enqueue(stream, [this, block, offer] { device_.memory.release(block, *offer); });
    device_.streams.announce([&] { *offer = device_.memory.offer(block, &device_.queue(stream)); });
  }

  std::uint64_t reserved_bytes() override { return entered().memory.reserved_bytes(); }
  void trim(std::uint64_t keep_bytes) override { entered().memory.trim(keep_bytes); }
  bool holds(const std::byte* address) override { return entered().memory.holds(address); }

  std::byte* allocate_pinned(std::size_t bytes) override { return entered().memory.allocate_pinned(bytes); }

  void release_pinned(std::byte* block) override {
    ++entered().driver.pinned_releases;
    device_.streams.finish_device(device_.index);
    device_.memory.release_pinned(block);
  }

  void copy(const std::byte* from, std::byte* to, std::size_t bytes, NativeStream stream) override {
    copy_from_peer(device_.index, from, to, bytes, stream);
  }

  void copy_from_peer(int peer, const std::byte* from, std::byte* to, std::size_t bytes,
                      NativeStream stream) override {
    const std::byte* source = devices_.at(peer).memory.reach(from, bytes);
    std::byte* target = device_.memory.reach(to, bytes);
    in_halves(stream, static_cast<std::int64_t>(bytes), [=](std::int64_t first, std::int64_t end) {
      std::memcpy(target + first, source + first, end - first);
    });
  }

  void launch(const kernels::Any& kernel, NativeStream stream) override {
    kernels::Any translated = kernel;
    std::visit(Translation(device_.memory), translated);
    const std::int64_t count = std::visit([](const auto& chosen) { return chosen.count; }, kernel);
    invariant(count > 0, "a grid is not empty");
    in_halves(stream, count, [translated](std::int64_t first, std::int64_t end) {
      std::visit(
          [&](const auto& chosen) {
            for (std::int64_t i = first; i < end; ++i) chosen(i);
          },
          translated);
    });
  }

 private:
  DoubleDevice& entered() {
    device_.driver.enter();
    return device_;
  }

  // Work that is not ordered after this can see it half done.
  void in_halves(NativeStream stream, std::int64_t count,
                 std::function<void(std::int64_t, std::int64_t)> work) {
    entered().await_room(stream);
    device_.enqueue(stream, [&queue = device_.queue(stream), count, work = std::move(work)] {
      work(count / 2, count);
      queue.dawdle();
      work(0, count / 2);
    });
  }

  std::array<DoubleDevice, 2>& devices_;
  DoubleDevice& device_;
};

std::uint64_t seed_from_environment() {
  const char* text = std::getenv("TENSORHOLD_DEVICE_SEED");
  return text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
}

class Doubles final : public DoubleRig {
 public:
  void install() override {
    install_platform(
        {.count = 2, .open = [this](int index) { return std::make_unique<DoubleBackend>(devices_, index); }});
  }

  Stream new_stream(Device device) override { return Stream::wrap(device, &streams_.create(device.index)); }

  std::byte* allocate(Device device, std::size_t bytes) override {
    return devices_.at(device.index).memory.allocate(bytes, nullptr);
  }

  void fill(Stream stream, void* to, std::int64_t count, float value,
            std::chrono::milliseconds delay) override {
    auto* floats = reinterpret_cast<float*>(of(stream).memory.reach(to, count * sizeof(float)));
    with_room(stream).enqueue(stream.native(), [=] {
      std::this_thread::sleep_for(delay);
      std::fill_n(floats, count, value);
    });
  }

  void write(Stream stream, void* to, const void* host, std::size_t bytes) override {
    std::byte* target = of(stream).memory.reach(to, bytes);
    with_room(stream).enqueue(stream.native(),
                              [target, copy = std::string(static_cast<const char*>(host), bytes)] {
                                std::memcpy(target, copy.data(), copy.size());
                              });
  }

  std::shared_ptr<const std::byte> read(Stream stream, const void* from, std::size_t bytes) override {
    const std::byte* source = of(stream).memory.reach(from, bytes);
    const auto seen = std::make_shared<std::vector<std::byte>>(bytes);
    with_room(stream).enqueue(stream.native(),
                              [source, seen] { std::memcpy(seen->data(), source, seen->size()); });
    return {seen, seen->data()};
  }

  StreamGate hold(Stream stream) override {
    const auto open = std::make_shared<bool>(false);
    with_room(stream).hold(stream.native(), [open] { return *open; });
    return StreamGate([this, open] { streams_.announce([&] { *open = true; }); });
  }

  StreamGate capture(Stream stream) override {
    Queue& queue = of(stream).queue(stream.native());
    queue.captured = true;
    return StreamGate([&queue] { queue.captured = false; });
  }

  void finish(Stream stream) override { streams_.finish(streams_.now(of(stream).queue(stream.native()))); }
  void settle() override { streams_.settle(); }

  void fail(Stream stream) override {
    DoubleDevice& device = with_room(stream);
    device.enqueue(stream.native(),
                   [this, &device] { streams_.announce([&] { device.failure = ++failures_; }); });
  }

  void heal(Device device) override {
    streams_.settle();
    devices_.at(device.index).failure = 0;
  }

  void limit_queues(std::size_t length) override { driver_.queue_length = length; }
  StreamGate stall_driver() override { return driver_.stall(); }
  int stalled_calls() override { return driver_.stalled_calls; }
  int pinned_releases() override { return driver_.pinned_releases; }

 private:
  DoubleDevice& of(Stream stream) { return devices_.at(stream.device().index); }

  DoubleDevice& with_room(Stream stream) {
    of(stream).await_room(stream.native());
    return of(stream);
  }

  DoubleDriver driver_;
  DoubleStreams streams_{seed_from_environment()};
  std::array<DoubleDevice, 2> devices_{{{0, streams_, driver_}, {1, streams_, driver_}}};
  int failures_ = 0;
};

}  // namespace

DoubleRig& double_rig() {
  static auto* const rig = new Doubles;
  return *rig;
}

}  // namespace tensorhold
