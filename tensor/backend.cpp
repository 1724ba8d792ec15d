#include "tensor/backend.h"

#include "core/fail.h"
#include "tensor/cpu/host_backend.h"

namespace tensorhold {

Backend& backend_for(Device device) {
  if (device.kind == Device::Kind::kCpu) return cpu::host_backend();
  throw invalid_argument("device '{}' is not available: this build serves host memory only; use 'cpu'",
                         device.to_string());
}

}  // namespace tensorhold
