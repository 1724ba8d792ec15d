// Runs an optimizer's rule over arrays in host memory.
#pragma once

#include <array>
#include <cstddef>

#include "tensor/cpu/simd.h"
#include "tensor/rules.h"

namespace tensorhold::cpu {

// Arrays of `count` floats. `updated` may be `weights`; no others overlap.
struct UpdateArrays {
  const float* gradient;
  const float* weights;
  float* updated;
  std::array<float*, 3> moments;  // those that the rule does not keep may be null
  std::size_t count;
};

void update(const rules::Any& rule, const UpdateArrays& arrays, Simd simd = best_simd());

}  // namespace tensorhold::cpu
