#include "tensor/finite.h"

#include <algorithm>
#include <map>

#include "tensor/elements.h"
#include "tensor/gpu/access.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {
namespace {

// All `tensors` are on `gpu`, floating and not empty.
Future<bool> all_finite_on(Gpu& gpu, const std::vector<const Tensor*>& tensors, DType stored) {
  const Tensor flag = gpu.pinned().empty({}, DType::kUInt32);
  std::uint32_t* found = flag.mutable_values<std::uint32_t>().data();
  *found = 0;
  const Promise<bool> finite;
  const Stream stream = Stream::current(gpu.device());
  const Access access(stream, {.reads = tensors});
  for (const Tensor* tensor : tensors) {
    access.launch(kernels::FindNonFinite{tensor->size(), View::of(*tensor), found, stored});
  }
  gpu.watcher().when_passed(stream, [finite, flag](const std::optional<Error>& fault) {
    fault ? finite.set_error(*fault) : finite.set_value(flag.values<std::uint32_t>()[0] == 0);
  });
  return finite.future();
}

}  // namespace

Future<bool> all_finite_async(const std::vector<Tensor>& tensors, DType stored) {
  std::map<int, std::vector<const Tensor*>> by_gpu;
  for (const Tensor& tensor : tensors) {
    if (!is_floating(tensor.dtype()) || tensor.size() == 0) continue;
    if (!tensor.device().is_host()) {
      by_gpu[tensor.device().index].push_back(&tensor);
    } else if (!all_finite(tensor, stored)) {
      return ready_future(false);
    }
  }
  std::vector<Future<bool>> answers;
  answers.reserve(by_gpu.size());
  for (const auto& [index, share] : by_gpu)
    answers.push_back(all_finite_on(Gpu::of(share.front()->device()), share, stored));
  return when_all(answers).then([answers](const Future<>&) {
    return std::ranges::all_of(answers, [](const Future<bool>& answer) { return answer.get(); });
  });
}

}  // namespace tensorhold
