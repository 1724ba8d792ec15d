#include "client/sets/number_check.h"

#include "core/fail.h"
#include "tensor/elements.h"
#include "tensor/finite.h"

namespace tensorhold {

std::string NumberCheck::describe_fault(Target target) {
  return target.trainable ? fmt::format("is not finite: it has a NaN or an Inf as {}", name_of(target.stored))
                          : fmt::format("has a number that is too large for {}", name_of(target.stored));
}

// A key that is not trained may hold infinities, as a mask does, so only a cast can spoil its values.
std::string NumberCheck::fault_of(const SetSpec::Key& key, const Tensor& tensor) {
  const Target target{key.stored(), key.trainable};
  if (!key.trainable && tensor.dtype() == target.stored) return {};
  if (!tensor.device().is_host()) {
    on_gpus_[target].push_back(tensor);
    return {};
  }
  const bool passes = key.trainable ? all_finite(tensor, target.stored) : fits_in(tensor, target.stored);
  return passes ? std::string() : describe_fault(target);
}

std::optional<Future<>> NumberCheck::permit(std::string what) const {
  if (on_gpus_.empty()) return std::nullopt;
  std::vector<Target> targets;
  std::vector<Future<bool>> verdicts;
  for (const auto& group : on_gpus_) {
    const Target target = targets.emplace_back(group.first);
    // Through a future, so that a GPU which has failed fails the requests, and they say that they did not
    // run.
    const Promise<bool> checked;
    checked.set_from(
        [&] { return (target.trainable ? all_finite_async : all_fit_async)(group.second, target.stored); });
    verdicts.push_back(checked.future());
  }
  return when_all(verdicts).then([targets, verdicts, what = std::move(what)](const Future<>&) {
    for (std::size_t i = 0; i < verdicts.size(); ++i) {
      if (!verdicts[i].get())
        throw invalid_argument("{} {}; nothing was sent", what, describe_fault(targets[i]));
    }
  });
}

}  // namespace tensorhold
