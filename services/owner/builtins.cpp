#include "services/owner/builtins.h"

#include <algorithm>

#include "rref/leaves.h"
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

Tensor zeros(const Shape& shape, const std::optional<std::string>& dtype) {
  return Tensor::zeros(shape, dtype ? parse_dtype(*dtype) : DType::kFloat32);
}

Tensor cast(const Tensor& tensor, const std::string& dtype) { return tensor.cast(parse_dtype(dtype)); }

}  // namespace

void add_builtins(Registry& registry) {
  const auto offer = [&registry](const std::string& name, auto* target,
                                 const std::vector<std::string>& names) {
    if (registry.functions().contains(name)) return;
    Function function = make_function(name, target, names);
    function.is_quick = is_small;
    registry.add(name, std::move(function));
  };
  offer("identity", identity, {"value"});
  offer("add", add, {"a", "b"});
  offer("mul", mul, {"a", "b"});
  offer("scale", scale, {"tensor", "factor"});
  offer("sum", sum, {"tensor"});
  offer("zeros", zeros, {"shape", "dtype"});
  offer("cast", cast, {"tensor", "dtype"});
}

}  // namespace tensorhold
