#include "tensor/devices.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <mutex>
#include <utility>

#include "core/fail.h"
#include "core/process.h"
#include "core/text.h"
#include "tensor/cuda/platform.h"
#include "tensor/gpu/gpu.h"
#include "tensor/gpu/readiness.h"

namespace tensorhold {
namespace {

constexpr int kMaxDevices = 256;

// The GPUs of one platform. Never destroyed, like them.
class Devices {
 public:
  explicit Devices(std::function<Platform()> find) : find_(std::move(find)) {}

  int count() { return process_.inherited() ? 0 : std::min(platform().count, kMaxDevices); }

  Gpu& at(Device device) {
    if (device.index >= count()) {
      throw invalid_argument("device '{}' is not available: {}", device.to_string(), why_no_more());
    }
    std::atomic<Gpu*>& slot = gpus_[device.index];
    if (Gpu* gpu = slot) return *gpu;
    const std::lock_guard lock(mutex_);
    if (slot == nullptr) {
      detail::readiness_maker = readiness_of;
      slot = new Gpu(device, platform_.open(device.index));
    }
    return *slot;
  }

  std::vector<Gpu*> opened() const {
    std::vector<Gpu*> opened;
    if (process_.inherited() || !found_) return opened;
    for (int index = 0; index < std::min(platform_.count, kMaxDevices); ++index) {
      if (Gpu* gpu = gpus_[index]) opened.push_back(gpu);
    }
    return opened;
  }

  Devices* replaced = nullptr;  // stays reachable, since its threads go on

 private:
  const Platform& platform() {
    if (found_) return platform_;
    const std::lock_guard lock(mutex_);
    if (!found_) platform_ = find_();
    found_ = true;
    return platform_;
  }

  std::string why_no_more() const {
    if (found_ && platform_.count == 0) return platform_.why_none + "; use 'cpu'";
    if (process_.inherited()) {
      return "this process is a fork() of one that had started CUDA; start it with exec or 'spawn' instead";
    }
    if (platform_.count == 1) return "this process sees only 1 GPU, 'cuda:0'";
    return fmt::format("this process sees only {} GPUs, 'cuda:0' to 'cuda:{}'", platform_.count,
                       platform_.count - 1);
  }

  const ProcessStamp process_;
  const std::function<Platform()> find_;
  std::mutex mutex_;  // held to set any of the following
  std::atomic<bool> found_ = false;
  Platform platform_;
  std::array<std::atomic<Gpu*>, kMaxDevices> gpus_{};
};

constinit std::atomic<Devices*> installed = nullptr;

// It takes no lock, so the child of a fork() finds either nothing or a stamp that warns it.
Devices& devices() {
  Devices* known = installed;
  if (known != nullptr) return *known;
  auto fresh = std::make_unique<Devices>(cuda::platform);
  return installed.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

std::vector<Gpu*> opened_gpus() {
  const Devices* known = installed;
  return known != nullptr ? known->opened() : std::vector<Gpu*>();
}

}  // namespace

#if !defined(TENSORHOLD_WITH_CUDA)
Platform cuda::platform() { return {.why_none = "Tensorhold was built without the CUDA toolkit"}; }
#endif

void install_platform(Platform platform) {
  auto* fresh = new Devices([platform = std::move(platform)] { return platform; });
  fresh->replaced = installed.exchange(fresh);
}

Gpu& Gpu::of(Device device) {
  if (device.is_host()) throw invalid_argument("'cpu' is not a GPU; name one as 'cuda:N'");
  return devices().at(device);
}

int device_count() { return devices().count(); }

void require_device(Device device) {
  if (!device.is_host()) Gpu::of(device);
}

std::vector<Device> devices_in_use() {
  const std::vector<Gpu*> gpus = opened_gpus();
  std::vector<Device> used(gpus.size());
  std::ranges::transform(gpus, used.begin(), &Gpu::device);
  return used;
}

void set_device_memory_limit(Device device, std::uint64_t bytes) {
  Gpu::of(device).memory().set_limit(bytes);
}

std::optional<Error> take_device_error() {
  for (Gpu* gpu : opened_gpus()) {
    if (std::optional<Error> error = gpu->take_error()) return error;
  }
  return std::nullopt;
}

void trim_devices() {
  for (Gpu* gpu : opened_gpus()) gpu->trim();
}

void trim_devices_every(Duration period, Time now) {
  static constinit std::atomic<Time> next{};
  if (Time due = next;
      now >= due && !opened_gpus().empty() && next.compare_exchange_strong(due, now + period))
    trim_devices();
}

DeviceStats stats_of(Device device) { return Gpu::of(device).stats(); }

Device Device::parse(std::string_view text) {
  if (text == "cpu") return {};
  Device device{.kind = Kind::kCuda};
  if (text == "cuda") return device;
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + kPrefix.size(), end, device.index);
    if (error == std::errc() && stop == end) return device;
  }
  throw invalid_argument("'{}' is not a device; write 'cpu', 'cuda' or 'cuda:N' with N from 0 to 255",
                         printable(text));
}

std::string Device::to_string() const { return kind == Kind::kCpu ? "cpu" : fmt::format("cuda:{}", index); }

}  // namespace tensorhold
