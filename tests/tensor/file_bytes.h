// Between strings, files in memory and tensors, for the tests and fuzzers of file formats.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/storage.h"
#include "tensorhold/tensor.h"

namespace tensorhold {

// Of exactly that size, so that AddressSanitizer sees a read past the end.
inline std::shared_ptr<Storage> file_of(std::string_view bytes) {
  const auto view = std::as_bytes(std::span(bytes));
  const auto copy = std::make_shared<std::vector<std::byte>>(view.begin(), view.end());
  return Storage::borrow(*copy, false, copy);
}

// The elements, row-major.
inline std::string bytes_of(const Tensor& tensor) {
  const Tensor dense = tensor.clone();
  return {reinterpret_cast<const char*>(dense.data()), dense.bytes()};
}

}  // namespace tensorhold
