// Values to their wire form and back.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "protocol/operations.h"
#include "tensorhold/value.h"
#include "transport/payload/payload.h"

namespace tensorhold {

class Holder;

// Note [Pins]
// A reference in a message is not a fork yet: the receiver has to ask its owner for one. If the sender's
// drop got there first, the object would be gone. So the sender keeps its own fork until it knows that
// the receiver's is made, or no longer needed. For a request that is when the reply comes or the deadline
// passes; for a reply, when the caller forgets the request or its lease ends. Neither needs a message of
// its own, and both have an end.
class Pins {
 public:
  Pins() = default;
  Pins(Pins&&) noexcept = default;
  Pins& operator=(Pins&&) = delete;
  ~Pins();

  void add(std::shared_ptr<Fork> fork);
  bool empty() const { return forks_.empty(); }

  // Call this when the request that carried the references has failed. If one of their objects failed too,
  // flush() does not report that error again.
  void on_failure(const Error& error) const;

 private:
  std::vector<std::shared_ptr<Fork>> forks_;
};

struct Packed {
  WireValue nodes;
  Payload payload;  // refers to the value's tensors
  Pins pins;
};

// Levels that wrap a call's arguments, and do not count towards their depth.
inline constexpr int kArgumentWrapping = 2;

// Throws kInvalidArgument for a value that cannot be sent, and the error of a reference that is broken.
Packed pack(const Value& value, const Holder& sender, int wrapping = 0);

// Makes the receiver's own reference from one in a message.
using Importer = std::function<RRef(const WireRef&)>;

// The tensors are views of `payload`. Throws kInvalidArgument if the nodes are not one value.
Value unpack(const WireValue& nodes, std::shared_ptr<Storage> payload, const Importer& import,
             int wrapping = 0);

// For a value that must hold no reference.
Value unpack(const WireValue& nodes, std::shared_ptr<Storage> payload);

}  // namespace tensorhold
