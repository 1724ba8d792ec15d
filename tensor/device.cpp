#include "tensorhold/device.h"

#include <charconv>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {

Device Device::parse(std::string_view text) {
  if (text == "cpu") return {};
  Device device{.kind = Kind::kCuda};
  if (text == "cuda") return device;
  if (constexpr std::string_view kPrefix = "cuda:"; text.starts_with(kPrefix)) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + kPrefix.size(), end, device.index);
    if (error == std::errc() && stop == end) return device;
  }
  throw invalid_argument("'{}' is not a device; write 'cpu', 'cuda' or 'cuda:N' with N from 0 to 255",
                         printable(text));
}

std::string Device::to_string() const { return kind == Kind::kCpu ? "cpu" : fmt::format("cuda:{}", index); }

}  // namespace tensorhold
