#include "services/functions/launcher.h"

#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "tensor/devices.h"
#include "tensor/streams/ordering.h"

namespace tensorhold {
namespace {

Future<Value> run_kernel(const Function& function, Invocation& call) {
  if (devices_in_use().empty()) return function.body(call);  // no tensor can be on a GPU
  TensorList arguments;
  arguments.add(call.args);
  arguments.add(call.kwargs);
  const Tensor* on_gpu = nullptr;
  for (const Tensor* tensor : arguments.tensors()) {
    if (tensor->device().is_host()) continue;
    order_after(Stream::current(tensor->device()), *tensor);
    on_gpu = tensor;
  }
  if (on_gpu != nullptr && function.cuda_body) return function.cuda_body(call);
  if (on_gpu == nullptr || function.any_device || (call.self.type && call.self.type->any_device))
    return function.body(call);
  throw invalid_argument(
      "an argument is on {}, and {} has no CUDA kernel; pass a host tensor, or register one",
      on_gpu->device().to_string(), printable(function.signature));
}

}  // namespace

Launcher::Launcher(const std::vector<Device>& gpus) {
  object_streams_.reserve(gpus.size());
  for (const Device gpu : gpus) object_streams_.push_back(Stream::from_pool(gpu));
}

Future<Value> Launcher::launch(const Function& function, Invocation& call, bool has_objects) const {
  if (has_objects) return launch_on_object_streams(function, call, 0);
  Future<Value> result = run_kernel(function, call);
  const Value* const value = result.done() && state_of(result)->value ? &*state_of(result)->value : nullptr;
  if (value != nullptr && value->get_if<Hosted>() != nullptr) {
    for (const Stream stream : object_streams_) stream.wait(Stream::current(stream.device()));
  }
  return result;
}

Future<Value> Launcher::launch_on_object_streams(const Function& function, Invocation& call,
                                                 std::size_t chosen) const {
  if (chosen == object_streams_.size()) return run_kernel(function, call);
  const StreamScope scope(object_streams_[chosen]);
  return launch_on_object_streams(function, call, chosen + 1);
}

}  // namespace tensorhold
