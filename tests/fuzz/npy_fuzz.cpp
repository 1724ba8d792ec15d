// Any bytes are refused, or are an array that can be written and read back.
#include "fuzz/target.h"
#include "tensor/file_bytes.h"
#include "tensor/formats/npy.h"

namespace tensorhold {

void fuzz(std::string_view input) {
  const auto tensor = unless_refused([&] { return read_npy(file_of(input)); });
  if (!tensor) return;
  const std::string elements = bytes_of(*tensor);
  const Tensor again = read_npy(file_of(npy_header(tensor->dtype(), tensor->shape()) + elements));
  invariant(
      again.dtype() == tensor->dtype() && again.shape() == tensor->shape() && bytes_of(again) == elements,
      "what was written reads back");
}

}  // namespace tensorhold
