// A requester's links and threads.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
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
//
// A caller that polls disarms the links on which answers are expected, and arms them again when it leaves.
// For shared memory both are a store, so a call that is answered in time makes no system call at all. A
// pipelined caller leaves them as they are, and the dialer's thread takes them back if that caller stays
// away.
class LinkDialer final : public Dialer {
 public:
  explicit LinkDialer(std::unique_ptr<Connector> connector);

  void start(Requester& requester);

  void locate(MemberIndex owner, const std::string& address) override;
  void send(MemberIndex owner, std::span<const Message> messages) override;
  void redial(MemberIndex owner) override;
  void wake() override { own_bell_.ring(); }
  void lend_thread(detail::FutureCore& future, bool pipelined) override;
  void stop() override;

 private:
  struct Peer {
    std::optional<Address> address;
    std::unique_ptr<DialingLink> link;  // opened at its first message
    bool has_news = false;              // frames or a denial, which the descriptor may not show
    bool asked = false;                 // the latest run of sends without a loan between them had one for it
    bool polled = false;                // by the caller. A link that neither is polled nor has news is armed
    std::optional<Error> denial;
  };

  void run();
  void renew();
  bool poll_for(const detail::FutureCore& future, Time now);
  void sleep_for(detail::FutureCore& future, Time end);
  bool stop_polling();
  bool take_links_back();
  bool is_caller_expected() const { return expected_by_.load() != kNever; }
  void mute(bool muted);

  bool receive(bool signalled);
  void collect(Peer& peer);

  template <class F>
  void with_link(MemberIndex owner, F use);
  void announce(Peer& peer);
  void poll_by(Time time);
  void poll_links(Time now);

  Requester* requester_ = nullptr;
  std::unique_ptr<Connector> connector_;
  PollSet links_;
  PollSet unless_lent_;  // holds links_, muted while a caller watches that
  Doorbell own_bell_;
  const std::shared_ptr<const Doorbell> callers_bell_ = std::make_shared<const Doorbell>();

  std::mutex receiving_;  // held by the one thread that receives, so that messages keep their order
  std::vector<Message> batch_;
  Poller poller_;

  std::mutex mutex_;  // guards the next six, and changes to the two after them
  Framer framer_;
  std::deque<Peer> peers_;
  Time next_poll_ = kNever;  // of any link; the dialer's thread wakes for it
  bool lent_ = false;
  bool lent_since_send_ = false;
  bool stopped_ = false;
  std::atomic<bool> muted_ = false;
  std::atomic<Time> expected_by_ = kNever;  // until then the links are left to a pipelined caller
  std::atomic<bool> others_wait_ = false;   // a second caller found the turn taken
  std::condition_variable stopping_;

  std::thread thread_;
  std::thread renewer_;
};

}  // namespace tensorhold
