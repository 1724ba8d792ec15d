// A requester's links and threads.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "transport/link/link.h"
#include "transport/link/polling.h"
#include "transport/session/framer.h"
#include "transport/session/requester.h"

namespace tensorhold {

// Every hop between threads costs about as much as the work of a small request. So callers send on their
// own thread, and one that waits receives on it too. A thread of the dialer's keeps time, and receives when
// no caller does. A second only renews the leases, so that no callback can hold that up.
class LinkDialer final : public Dialer {
 public:
  LinkDialer(const std::vector<Member>& members, std::unique_ptr<Connector> connector);

  void start(Requester& requester);

  void send(MemberIndex owner, std::span<const Message> messages) override;
  void redial(MemberIndex owner) override;
  void wake() override { own_bell_.ring(); }
  void lend_thread(detail::FutureCore& future) override;
  void stop() override;

 private:
  struct Peer {
    Address address;
    std::unique_ptr<DialingLink> link;  // opened at its first message
    bool has_news = false;              // frames or a denial, which the descriptor may not show
    std::optional<Error> denial;
  };

  void run();
  void renew();
  bool receive(bool signalled);
  bool collect(MemberIndex owner, std::optional<Error>& denial);

  template <class F>
  void with_link(MemberIndex owner, F use);
  void announce(Peer& peer);
  void poll_by(Time time);
  void poll_links(Time now);

  Requester* requester_ = nullptr;
  std::unique_ptr<Connector> connector_;
  PollSet links_;
  PollSet unless_lent_;  // holds links_, muted while a caller receives
  Doorbell own_bell_;
  const std::shared_ptr<const Doorbell> callers_bell_ = std::make_shared<const Doorbell>();

  std::mutex receiving_;  // held by the one thread that receives, so that messages keep their order
  std::vector<Message> batch_;
  std::vector<MemberIndex> due_;

  std::mutex mutex_;  // guards the next five
  Framer framer_;
  std::vector<Peer> peers_;
  Time next_poll_ = kNever;  // of any link; the dialer's thread wakes for it
  bool lent_ = false;
  bool stopped_ = false;
  std::condition_variable stopping_;

  std::thread thread_;
  std::thread renewer_;
};

}  // namespace tensorhold
