// An owner without its threads and sockets: messages and time in, messages out.
#pragma once

#include <functional>
#include <memory>

#include "services/admin/admin.h"
#include "services/admin/permissions.h"
#include "services/admin/recorder.h"
#include "services/membership/membership.h"
#include "services/owner/shutdown.h"
#include "transport/payload/rendezvous.h"

namespace tensorhold {

// Drives the responder: hands each admitted request to its partition or to a service of the process, and the
// answer back. Confined to the host's loop, which must stop before this is destroyed.
class Dispatcher {
 public:
  struct Config {
    std::shared_ptr<Host> host;
    std::shared_ptr<Requester> requester;  // the owner's own
    std::shared_ptr<const Registry> registry;
    std::function<void(const Route&, const Message&)> send;
    FlowLimits limits;
    std::uint64_t max_payload_bytes = 0;
    std::uint64_t share_bytes = 0;
    Duration leak_after{};
    int threads = 0;
    LogSink log = [](LogLevel, std::string_view) {};
    Checkpoints::Config checkpoints;  // its directory is a static member's
    std::optional<std::string> data_dir;
    std::shared_ptr<const Keyring> keyring;
    std::shared_ptr<RegionSource> regions;  // null if no memory is shared
    std::shared_ptr<Executor> journal_thread;
    std::function<bool(const Route&)> is_in_shared_memory = [](const Route&) { return false; };
  };

  // A static cluster's member starts with its partition, and another owner with its place in the map.
  using Start = std::variant<Recovered, MembershipConfig>;

  Dispatcher(Config config, Start start);

  const Client& client() const { return client_; }
  const ForkTable& forks() const { return references_.table(); }
  Copies& copies() const { return *copies_; }

  void on_message(const Route& route, const Message& message, const KeyId& key = {});
  void on_keys_reloaded();
  void on_malformed_messages(std::size_t count) { counts_.on_malformed_messages(count); }
  void on_tick();
  Time next_tick() const;

  MetricsSnapshot scrape() { return admin_.scrape(); }

  // See Shutdown.
  Future<> hand_over() { return copies_->hand_over(); }
  Future<> drain() { return shutdown_.drain(); }
  Future<> stop();

  // Whether nothing at all is kept: no lease, reference, name or shard.
  bool empty() const;

 private:
  Responder::Config responder_config();
  std::unique_ptr<Copies> make_copies(Start start);
  Copy* copy_for(const ClientInfo& client) const;
  std::uint64_t bytes_lacking(const ObjectKey& version, std::uint64_t bytes) const;
  void end_leases_of(PartitionId partition);
  Device landing_for(const IncomingRequest& incoming) const;
  void apply_effects();
  void on_granted(const std::shared_ptr<const ClientInfo>& client);
  void on_ended(const ClientInfo& client, LeaseEnd reason);
  void on_admitted(const IncomingPtr& incoming);
  Future<Answer> serve(const IncomingPtr& incoming);
  void answer(const IncomingPtr& incoming, const Future<Answer>& outcome);
  void send_answer(const IncomingRequest& incoming, const Future<Answer>& outcome, std::uint64_t entry);

  const Config config_;
  const Host& host_;
  Responder responder_;
  Responder::Effects effects_;
  bool applying_ = false;
  Incarnation last_gone_ = 0;

  References references_;
  Client client_;
  Calls calls_;
  Permissions permissions_;
  TrainingStats training_;
  const CopyMeans means_;
  const std::unique_ptr<Copies> copies_;
  Recorder recorder_;
  RequestCounts counts_;
  Admin admin_;
  Shutdown shutdown_;
};

}  // namespace tensorhold
