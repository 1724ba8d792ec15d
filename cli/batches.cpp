#include "cli/batches.h"

namespace tensorhold::cli {

std::uint64_t bytes_of(const Tensors& tensors) {
  std::uint64_t bytes = 0;
  for (const auto& [key, tensor] : tensors) bytes += tensor.bytes();
  return bytes;
}

std::vector<Tensors> in_batches(const Tensors& tensors) {
  std::vector<Tensors> batches;
  std::uint64_t bytes = 0;
  for (const auto& [key, tensor] : tensors) {
    if (batches.empty() || bytes + tensor.bytes() > kBatchBytes) {
      batches.emplace_back();
      bytes = 0;
    }
    batches.back().emplace_back(key, tensor);
    bytes += tensor.bytes();
  }
  return batches;
}

Duration time_for(const Tensors& tensors, Duration timeout) {
  const auto batches = static_cast<std::int64_t>(bytes_of(tensors) / kBatchBytes + 1);
  return timeout > kForever / batches ? kForever : timeout * batches;
}

}  // namespace tensorhold::cli
