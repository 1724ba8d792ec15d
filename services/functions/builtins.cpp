#include "services/functions/builtins.h"

#include <algorithm>

#include "rref/value/leaves.h"
#include "services/partition/host.h"
#include "tensor/arithmetic.h"

namespace tensorhold {
namespace {

// No built-in touches more elements than the product of the sizes and extents among its arguments.
bool is_small(const Invocation& call) {
  double bound = 1;
  const auto count = [&bound](const Value& leaf) {
    if (const auto* tensor = leaf.get_if<Tensor>()) {
      bound *= static_cast<double>(std::max<std::int64_t>(tensor->size(), 1));
    }
    if (const auto* extent = leaf.get_if<std::int64_t>()) {
      bound *= static_cast<double>(std::max<std::int64_t>(*extent, 1));
    }
  };
  try {
    for (const Value& argument : call.args) for_each_leaf(argument, count);
    for (const auto& [name, argument] : call.kwargs) for_each_leaf(argument, count);
  } catch (const Error&) {
    return false;
  }
  constexpr double kMostElements = 16'384;
  return bound <= kMostElements;
}

Value identity(const Value& value) { return value; }

// A tensor that is passed by value arrives on the host, so that is how an operand for a GPU comes.
template <Tensor (*kOperation)(const Tensor&, const Tensor&)>
Tensor on_gpu(const Tensor& a, const Tensor& b) {
  return kOperation(a.device().is_host() ? constant_on(b.device(), a) : a,
                    b.device().is_host() ? constant_on(a.device(), b) : b);
}

Tensor cast(const Tensor& tensor, const std::string& dtype) { return tensor.cast(parse_dtype(dtype)); }

}  // namespace

void add_builtins(Registry& registry, const std::vector<Device>& gpus) {
  const auto offer = [&registry](const std::string& name, auto target,
                                 const std::vector<std::string>& names) {
    if (registry.functions().contains(name)) return false;
    Function function = make_function(name, std::move(target), names);
    function.is_quick = is_small;
    function.any_device = true;
    registry.add(name, std::move(function));
    return true;
  };
  const auto zeros = [gpus](const Shape& shape, const std::optional<std::string>& dtype,
                            const std::optional<std::string>& device) {
    const Device where = device ? Device::parse(*device) : Device();
    require_served(where, gpus);
    return Tensor::zeros(shape, dtype ? parse_dtype(*dtype) : DType::kFloat32, where);
  };
  offer("identity", identity, {"value"});
  if (offer("add", add, {"a", "b"})) registry.add_cuda_kernel("add", on_gpu<add>);
  if (offer("mul", mul, {"a", "b"})) registry.add_cuda_kernel("mul", on_gpu<mul>);
  offer("scale", scale, {"tensor", "factor"});
  offer("sum", sum, {"tensor"});
  offer("zeros", zeros, {"shape", "dtype", "device"});
  offer("cast", cast, {"tensor", "dtype"});
}

}  // namespace tensorhold
