// The first values of a table's rows.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tensor/cpu/simd.h"
#include "tensorhold/dtype.h"
#include "tensorhold/initializer.h"

namespace tensorhold {

// Throws kInvalidArgument for numbers that are out of order, or that would give a row that is not finite.
void check_initializer(const Initializer& init, DType dtype = DType::kFloat32);

// As Python spells it: "Normal(std=0.01, seed=0)".
std::string describe(const Initializer& init);

// A row that is not stored is worked out at each read, so its bits must be the same on every CPU and in
// every release. Hence no generator has state, and no function of the maths library is used but the root.
class RowInitializer {
 public:
  // `init` has been checked. `salt` tells tables with one seed apart.
  RowInitializer(const Initializer& init, std::uint64_t salt) : init_(init), salt_(salt) {}

  void fill(std::int64_t id, std::span<float> row, cpu::Simd simd = cpu::best_simd()) const;

 private:
  Initializer init_;
  std::uint64_t salt_;
};

}  // namespace tensorhold
