// The loopback ports of a local cluster's programs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/io/descriptor.h"

namespace tensorhold::launch {

// A loopback port that is bound but does not listen. The kernel gives it to nobody who asks for a free
// one, yet psd and etcd can bind it by number, since both sides set SO_REUSEADDR.
class ReservedPort {
 public:
  explicit ReservedPort(std::uint16_t port = 0);  // throws kUnavailable

  const std::string& address() const { return address_; }

  // The page that the port's program serves over HTTP. Empty unless it answers 200 within a second.
  std::string page(std::string_view path) const;

 private:
  Descriptor holder_;
  std::uint16_t port_;
  std::string address_;
};

}  // namespace tensorhold::launch
