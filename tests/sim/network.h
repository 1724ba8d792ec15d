// The simulator's links: frames between named processes, in one thread.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "core/async/executor.h"
#include "transport/link/link.h"

namespace tensorhold::sim {

// Every frame travels by itself, so that each can be lost, repeated or overtaken. The network must outlive
// its links and the deliveries that are under way.
class Network {
 public:
  // Decides the fate of one frame: it calls `deliver` later, any number of times.
  using Carry = std::function<void(const std::string& from, const std::string& to, const Task& deliver)>;

  explicit Network(Carry carry) : carry_(std::move(carry)) {}

  // These links call `wake` in place of signalling a descriptor.
  //
  // A frame goes to the link that listens under `name` when it arrives, even if that is a later one.
  std::unique_ptr<ListeningLink> listen(const std::string& name, Task wake, int descriptor = -1);
  std::unique_ptr<DialingLink> dial(const std::string& from, const std::string& to, Task wake);

  // The route by which a listener will know the link that is dialed next.
  Route next_route() const;

 private:
  template <class Interface>
  class End;
  class Listening;
  class Dialing;

  struct Parcel {
    std::size_t sender = 0;  // its mailbox
    std::string header;
    Buffer payload;
  };
  using ParcelPtr = std::shared_ptr<const Parcel>;

  struct Mailbox {
    std::string name;
    Task wake;          // null while no link has the mailbox
    bool armed = true;  // see Note [Sleeping on a link]
    std::deque<ParcelPtr> arrived;
  };

  std::size_t mailbox_at(const std::string& name);
  void send(const ParcelPtr& parcel, std::size_t to);

  Carry carry_;
  std::deque<Mailbox> mailboxes_;  // a route is an index
  std::map<std::string, std::size_t> listening_;
};

}  // namespace tensorhold::sim
