// Any bytes are refused, or are tensors that can be written and read back.
#include "fuzz/target.h"
#include "tensor/file_bytes.h"
#include "tensor/formats/safetensors.h"

namespace tensorhold {
namespace {

std::string written(const NamedTensors& tensors) {
  std::vector<TensorOutline> outlines;
  std::string elements;
  for (const auto& [name, tensor] : tensors) {
    outlines.push_back({name, tensor.dtype(), tensor.shape()});
    elements += bytes_of(tensor);
  }
  return safetensors_header(outlines) + elements;
}

void check(std::string_view file) {
  const auto tensors = unless_refused([&] { return read_safetensors(file_of(file)); });
  if (!tensors) return;
  std::string elements;
  for (const auto& [name, tensor] : *tensors) elements += bytes_of(tensor);
  invariant(file.ends_with(elements), "the tensors are the file's last bytes, in order");
  const std::string copy = written(*tensors);
  invariant(written(read_safetensors(file_of(copy))) == copy, "what was written reads back");
}

}  // namespace

void fuzz(std::string_view input) {
  check(input);

  // An edit that moves the header's end spoils its length, so the input is also tried with that mended.
  const std::size_t last = input.rfind('}');
  if (last == std::string_view::npos || last < sizeof(std::uint64_t)) return;
  const std::uint64_t length = last + 1 - sizeof length;
  check(std::string(input).replace(0, sizeof length, reinterpret_cast<const char*>(&length), sizeof length));
}

}  // namespace tensorhold
