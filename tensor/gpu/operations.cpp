#include "tensor/gpu/operations.h"

#include <cstdint>
#include <utility>

#include "core/integers.h"
#include "tensor/arithmetic.h"
#include "tensor/gpu/access.h"

namespace tensorhold::gpu {
namespace {

bool is_packed(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data()) % (kernels::kPackLanes * size_of(tensor.dtype())) ==
         0;
}

bool kernel_reads(const Tensor& gradient, DType weights) {
  const DType dtype = gradient.dtype();
  return gradient.contiguous() && (dtype == weights || dtype == DType::kFloat16 || dtype == DType::kBFloat16);
}

template <class Real>
Real* numbers_of(const Tensor& tensor) {
  return reinterpret_cast<Real*>(tensor.mutable_data());
}

}  // namespace

void fill(const Tensor& to, double value) {
  if (to.size() == 0) return;
  const Access access(Stream::current(to.device()), {.writes = {&to}});
  access.launch(kernels::Fill{to.size(), GpuView::of(to), value});
}

void combine(kernels::Combine::Operation operation, const Tensor& a, const Tensor& b, const Tensor& to) {
  if (to.size() == 0) return;
  const Access access(Stream::current(to.device()), {.reads = {&a, &b}, .writes = {&to}});
  access.launch(kernels::Combine{to.size(), operation, GpuView::of(stretched(a, to.shape())),
                                 GpuView::of(stretched(b, to.shape())), GpuView::of(to)});
}

Tensor sum(const Tensor& tensor, DType dtype) {
  constexpr std::int64_t kTermsPerThread = 64;
  const Device device = tensor.device();
  if (tensor.size() == 0) return Tensor::zeros({}, dtype, device);

  const DType working = is_floating(dtype) ? DType::kFloat64 : DType::kUInt64;
  Tensor terms = tensor;
  do {
    const std::int64_t count = divided_up(terms.size(), kTermsPerThread);
    Tensor sums = count == 1 ? Tensor::empty({}, dtype, device) : Tensor::empty({count}, working, device);
    Access(Stream::current(device), {.reads = {&terms}, .writes = {&sums}})
        .launch(kernels::PartialSums{count, terms.size(), GpuView::of(terms), GpuView::of(sums)});
    terms = std::move(sums);
  } while (terms.size() > 1);
  return terms;
}

template <class Real>
void update(const rules::Any<Real>& rule, const Step& step, const std::array<const Tensor*, 3>& moments) {
  const std::int64_t size = step.weights.size();
  if (size == 0) return;
  const Tensor gradient =
      kernel_reads(step.gradient, dtype_of<Real>()) ? step.gradient : step.gradient.cast(dtype_of<Real>());

  Access::Tensors tensors{.reads = {&gradient, &step.weights}, .writes = {&step.updated}};
  kernels::UpdateArrays<Real> arrays{
      .gradient = gradient.data(),
      .gradient_dtype = gradient.dtype(),
      .weights = reinterpret_cast<const Real*>(step.weights.data()),
      .updated = numbers_of<Real>(step.updated),
      .size = size,
      .packed = is_packed(gradient) && is_packed(step.weights) && is_packed(step.updated)};
  for (std::size_t i = 0; i < moments.size(); ++i) {
    if (moments[i] == nullptr) continue;
    tensors.writes.push_back(moments[i]);
    arrays.moments[i] = numbers_of<Real>(*moments[i]);
    arrays.packed &= is_packed(*moments[i]);
  }

  const Access access(Stream::current(step.weights.device()), std::move(tensors));
  const std::int64_t packs = divided_up(size, kernels::kPackLanes);
  std::visit([&]<class Rule>(
                 const Rule& chosen) { access.launch(kernels::Update<Real, Rule>{packs, chosen, arrays}); },
             rule);
}

template void update<float>(const rules::Any<float>&, const Step&, const std::array<const Tensor*, 3>&);
template void update<double>(const rules::Any<double>&, const Step&, const std::array<const Tensor*, 3>&);

}  // namespace tensorhold::gpu
