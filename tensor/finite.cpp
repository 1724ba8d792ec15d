#include "tensor/finite.h"

#include <algorithm>
#include <map>

#include "tensor/elements.h"
#include "tensor/gpu/access.h"
#include "tensor/gpu/gpu.h"

namespace tensorhold {
namespace {

// Whether the kernel `Find` finds nothing. All `tensors` are on `gpu`, floating and not empty.
template <class Find>
Future<bool> none_found_on(Gpu& gpu, const std::vector<const Tensor*>& tensors, DType stored) {
  const Tensor flag = gpu.pinned().empty({}, DType::kUInt32);
  std::uint32_t* found = flag.mutable_values<std::uint32_t>().data();
  *found = 0;
  const Promise<bool> none;
  const Stream stream = Stream::current(gpu.device());
  const Access access(stream, {.reads = tensors});
  for (const Tensor* tensor : tensors) {
    access.launch(Find{tensor->size(), GpuView::of(*tensor), found, stored});
  }
  gpu.watcher().when_passed(stream, [none, flag](const std::optional<Error>& fault) {
    fault ? none.set_error(*fault) : none.set_value(flag.values<std::uint32_t>()[0] == 0);
  });
  return none.future();
}

template <class Find>
Future<bool> none_found(const std::vector<Tensor>& tensors, DType stored,
                        bool (*passes_on_host)(const Tensor&, DType)) {
  std::map<int, std::vector<const Tensor*>> by_gpu;
  for (const Tensor& tensor : tensors) {
    if (!is_floating(tensor.dtype()) || tensor.size() == 0) continue;
    if (!tensor.device().is_host()) {
      by_gpu[tensor.device().index].push_back(&tensor);
    } else if (!passes_on_host(tensor, stored)) {
      return ready_future(false);
    }
  }
  std::vector<Future<bool>> answers;
  answers.reserve(by_gpu.size());
  for (const auto& [index, on_gpu] : by_gpu)
    answers.push_back(none_found_on<Find>(Gpu::of(on_gpu.front()->device()), on_gpu, stored));
  return when_all(answers).then([answers](const Future<>&) {
    return std::ranges::all_of(answers, [](const Future<bool>& answer) { return answer.get(); });
  });
}

}  // namespace

Future<bool> all_finite_async(const std::vector<Tensor>& tensors, DType stored) {
  return none_found<kernels::FindNonFinite>(tensors, stored, all_finite);
}

Future<bool> all_fit_async(const std::vector<Tensor>& tensors, DType stored) {
  return none_found<kernels::FindTooLarge>(tensors, stored, fits_in);
}

}  // namespace tensorhold
