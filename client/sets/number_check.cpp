#include "client/sets/number_check.h"

#include "core/fail.h"
#include "tensor/elements.h"
#include "tensor/finite.h"

namespace tensorhold {

std::string NumberCheck::fault_of(const SetSpec::Key& key, const Tensor& tensor) {
  const DType stored = key.stored();
  if (!tensor.device().is_host()) {
    if (key.trainable) on_gpus_[stored].push_back(tensor);
  } else if (key.trainable && !all_finite(tensor, stored)) {
    return fmt::format("is not finite: it has a NaN or an Inf as {}", name_of(stored));
  } else if (!key.trainable && !fits_in(tensor, stored)) {  // a mask may well hold -inf
    return fmt::format("has a number that is too large for {}", name_of(stored));
  }
  return {};
}

std::optional<Future<>> NumberCheck::permit(std::string what) const {
  if (on_gpus_.empty()) return std::nullopt;
  std::vector<Future<bool>> verdicts;
  for (const auto& group : on_gpus_) {
    // Through a future, so that a GPU which has failed fails the requests, and they say that they did not
    // run.
    const Promise<bool> checked;
    checked.set_from([&] { return all_finite_async(group.second, group.first); });
    verdicts.push_back(checked.future());
  }
  return when_all(verdicts).then([verdicts, what = std::move(what)](const Future<>&) {
    for (const Future<bool>& finite : verdicts) {
      if (!finite.get())
        throw invalid_argument("{} is not finite: it has a NaN or an Inf; nothing was sent", what);
    }
  });
}

}  // namespace tensorhold
