// A client's links over ZeroMQ.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/link/link.h"
#include "transport/link/polling.h"
#include "transport/link/zmq/address_search.h"
#include "transport/link/zmq/dealer.h"

namespace tensorhold {

// Owns the I/O threads, and deals its links out to them in turn.
class ZmqConnector final : public Connector {
 public:
  // Throws kResourceExhausted.
  explicit ZmqConnector(std::optional<Credentials> keys, int io_threads = 1)
      : keys_(std::move(keys)), context_(start_zmq(io_threads)) {}

  std::unique_ptr<DialingLink> dial(const Address& address, const PollSet& watched,
                                    std::uint32_t tag) override;

 private:
  const std::optional<Credentials> keys_;
  zmq::context_t context_;
  int next_thread_ = 0;
};

// ZeroMQ would resolve a name on the thread that moves every socket's bytes, and try only its first number.
// So it is given numbers only. It reconnects to a number by itself. For a name, each break of the connection
// starts a new AddressSearch, since the name may have moved.
class ZmqConnection final : public DialingLink {
 public:
  ZmqConnection(IoThread io, Address address, std::optional<Credentials> keys, const PollSet& watched,
                std::uint32_t tag);
  ZmqConnection(const ZmqConnection&) = delete;
  ZmqConnection& operator=(const ZmqConnection&) = delete;
  ~ZmqConnection() override { hang_up(); }

  void queue(std::span<const std::byte> header, const Buffer& payload, const Route& to) override;
  bool flush() override;
  bool receive(FrameBatch& batch) override;
  bool readable() override;
  bool arm() override { return !dealer_ || dealer_->socket().armed() || !readable(); }
  void on_signal() override;
  std::optional<Address> peer() const override;
  std::optional<Error> denial() override;
  void poll() override;
  Time next_poll() const override { return search_ ? search_->next_poll() : kNever; }
  void redial() override;
  std::string obstacle() const override { return search_ ? search_->obstacle() : ""; }

 private:
  void adopt(std::unique_ptr<Dealer> dealer);
  void hang_up();

  const IoThread io_;
  const Address address_;
  const bool named_ = !address_.is_number();
  const std::optional<Credentials> keys_;
  const PollSet& watched_;
  const std::uint32_t tag_;

  std::unique_ptr<Dealer> dealer_;
  std::optional<AddressSearch> search_;  // while a name has no dealer
  std::vector<std::string> numbers_;     // what the last search found
  bool dropping_ = false;                // the frames up to the next flush, for want of a dealer
};

}  // namespace tensorhold
