// Keeps NaN and Inf out of trained weights, and overflow out of any cast on the way to an owner.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/operations.h"
#include "tensorhold/future.h"

namespace tensorhold {

// For the tensors of one call.
class NumberCheck {
 public:
  // Why `tensor` cannot be stored in `key`, to follow its name in a message; empty if it can. A tensor on a
  // GPU is only noted, for permit().
  std::string fault_of(const SetSpec::Key& key, const Tensor& tensor);

  // Fails with kInvalidArgument if a tensor that was noted cannot be stored. `what` starts the message. Empty
  // if none was noted.
  std::optional<Future<>> permit(std::string what) const;

 private:
  struct Target {
    auto operator<=>(const Target&) const = default;

    DType stored;
    bool trainable;
  };

  static std::string describe_fault(Target target);

  std::map<Target, std::vector<Tensor>> on_gpus_;
};

}  // namespace tensorhold
