// How descriptors get from a client to an owner: over an abstract Unix socket, which only processes on the
// same host and in the same network namespace can reach.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/io/descriptor.h"

namespace tensorhold {

// Anyone there can drop something in. What a delivery is good for depends on its label, which the client and
// the owner agree on over their authenticated connection. No call waits.
class DropBox {
 public:
  struct Delivery {
    std::uint64_t label = 0;
    std::vector<Descriptor> files;  // fewer than were sent, if this process is out of descriptors
  };

  // --- A client's side ---

  // Not open if there is no such box on this host.
  static Descriptor reach(std::uint64_t name);

  // Sends one descriptor or two. False if the box is full or gone.
  static bool drop(const Descriptor& box, std::uint64_t label, std::span<const int> files);

  // --- An owner's side ---

  DropBox();

  std::uint64_t name() const { return socket_ ? name_ : 0; }  // random; 0 if the box could not be made
  int descriptor() const { return socket_.get(); }            // readable while take() has something

  std::optional<Delivery> take();

 private:
  std::uint64_t name_;
  Descriptor socket_;
};

}  // namespace tensorhold
