#include "cli/files/tensors.h"

#include <algorithm>
#include <cmath>

#include "cli/render/progress.h"
#include "client/admin/staged_import.h"
#include "core/fail.h"
#include "core/text.h"
#include "tensor/elements.h"

namespace tensorhold::cli {
namespace {

Shape position_of(std::int64_t element, const Shape& shape) {
  Shape position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; element /= shape[axis])
    position[axis] = element % shape[axis];
  return position;
}

double element_at(const Tensor& tensor, std::int64_t element) {
  double value = 0;
  read_elements(tensor, element, 1, DType::kFloat64, reinterpret_cast<std::byte*>(&value));
  return value;
}

}  // namespace

std::vector<std::string> keys_of(const Tensors& tensors) {
  std::vector<std::string> keys(tensors.size());
  std::ranges::transform(tensors, keys.begin(), &Tensors::value_type::first);
  return keys;
}

std::vector<std::string> keys_of(const std::vector<TensorOutline>& outlines) {
  std::vector<std::string> keys(outlines.size());
  std::ranges::transform(outlines, keys.begin(), &TensorOutline::name);
  return keys;
}

bool are_ids_and_rows(const std::vector<std::string>& keys) {
  return std::ranges::is_permutation(keys, std::vector<std::string>{"ids", "rows"}) ||
         std::ranges::is_permutation(keys, std::vector<std::string>{"ids", "rows", "removed"});
}

std::size_t place_of(const std::string& key, const std::vector<std::string>& keys,
                     const std::string& holding) {
  const auto found = std::ranges::find(keys, key);
  if (found != keys.end()) return static_cast<std::size_t>(found - keys.begin());
  throw not_found("'{}' has no key '{}' among {}{}", printable(holding), printable(key), quoted_list(keys),
                  did_you_mean(key, keys));
}

const Tensor& tensor_named(const Tensors& tensors, const std::string& key, const std::string& holding) {
  return tensors[place_of(key, keys_of(tensors), holding)].second;
}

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
  return time_for_bytes(bytes_of(tensors), timeout);
}

std::optional<std::string> find_not_finite(const Tensor& tensor, DType stored, bool trained) {
  if (!is_floating(tensor.dtype()) || (!trained && stored == tensor.dtype())) return std::nullopt;
  constexpr std::int64_t kChunk = 16'384;  // elements, which stay in the cache
  const Tensor cast = Tensor::empty({std::min(kChunk, tensor.size())}, stored);
  const Tensor widened = Tensor::empty(cast.shape(), DType::kFloat64);
  const double* const values = widened.values<double>().data();
  Progress progress("checking");
  for (std::int64_t first = 0; first < tensor.size(); first += kChunk) {
    if (first > 0)
      progress.update(static_cast<std::uint64_t>(first) * size_of(tensor.dtype()), tensor.bytes());
    const std::int64_t count = std::min(kChunk, tensor.size() - first);
    read_elements(tensor, first, count, stored, cast.mutable_data());
    read_elements(cast, 0, count, DType::kFloat64, widened.mutable_data());
    for (std::int64_t i = 0; i < count; ++i) {
      if (std::isfinite(values[i])) continue;
      const double given = element_at(tensor, first + i);
      if (!trained && !std::isfinite(given)) continue;
      return fmt::format("has {} at {}, {}", given, to_string(position_of(first + i, tensor.shape())),
                         std::isfinite(given)
                             ? fmt::format("which is beyond the range of {}", name_of(stored))
                             : "and weights must be finite");
    }
  }
  return std::nullopt;
}

}  // namespace tensorhold::cli
