// Keeping the opaque dtypes away from the code that reads elements as numbers.
#pragma once

#include <string_view>

#include "core/fail.h"
#include "tensorhold/dtype.h"

namespace tensorhold {

// `verb` completes "cannot ... a complex64 tensor".
inline void require_numbers(std::string_view verb, DType dtype) {
  if (!is_opaque(dtype)) return;
  throw invalid_argument("cannot {} a {} tensor: that dtype is only stored and sent", verb, name_of(dtype));
}

inline void require_castable(DType from, DType to) {
  if (from == to || !(is_opaque(from) || is_opaque(to))) return;
  throw invalid_argument("cannot cast {} to {}: {} is only stored and sent", name_of(from), name_of(to),
                         name_of(is_opaque(from) ? from : to));
}

}  // namespace tensorhold
