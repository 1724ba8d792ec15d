#include "tensor/cpu/host_backend.h"

#include "tensor/cpu/host_memory.h"
#include "tensor/elements.h"

namespace tensorhold::cpu {
namespace {

class PassedEvent final : public StreamEvent {
 public:
  void synchronize() const override {}
};

class HostStream final : public Stream {
 public:
  void copy(const Tensor& from, const Tensor& to) override {
    read_elements(from, 0, from.size(), to.dtype(), to.mutable_data());
  }
  std::shared_ptr<const StreamEvent> record() override { return std::make_shared<PassedEvent>(); }
  void wait(const StreamEvent& event) override { event.synchronize(); }
  void synchronize() override {}
};

class HostBackend final : public Backend {
 public:
  std::shared_ptr<Storage> allocate(std::size_t bytes, Fill fill) override {
    return allocate_host_memory(bytes, fill);
  }
  Stream& current_stream() override { return stream_; }

 private:
  HostStream stream_;
};

// Other threads may still make tensors while static objects are being destroyed.
union NeverDestroyed {
  constexpr NeverDestroyed() : backend() {}
  ~NeverDestroyed() {}  // NOLINT(modernize-use-equals-default): a defaulted one would be deleted

  HostBackend backend;
};

}  // namespace

Backend& host_backend() {
  static constinit NeverDestroyed host;
  return host.backend;
}

}  // namespace tensorhold::cpu
