// Runs an optimizer's rule over arrays in host memory.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "tensor/cpu/simd.h"
#include "tensor/optim/rules.h"

namespace tensorhold::cpu {

// Arrays of `count` numbers. `updated` may be `weights`; no others overlap.
template <class Real>
struct UpdateArrays {
  const Real* gradient;
  const Real* weights;
  Real* updated;
  std::array<Real*, 3> moments;  // those that the rule does not keep may be null
  std::size_t count;
};

// Gives whether all the new weights are finite.
template <class Real>
bool update(const rules::Any<Real>& rule, const UpdateArrays<Real>& arrays, Simd simd = best_simd());

// Rows that lie anywhere. Each is `dim` float32 weights, and then `dim` floats for each moment that the rule
// keeps, or one float for a rowwise rule.
struct UpdateRows {
  const float* gradients;            // `dim` for each row, one after the other
  std::span<std::byte* const> rows;  // null ones are passed over
  std::size_t dim;
};

std::size_t floats_per_row(const rules::AnyForRows& rule, std::size_t dim);

// Gives whether all the new weights are finite.
bool update(const rules::AnyForRows& rule, const UpdateRows& rows, Simd simd = best_simd());

}  // namespace tensorhold::cpu
