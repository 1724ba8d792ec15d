// An owner without its threads and sockets: messages and time in, messages out.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/clock.h"
#include "rref/owner/holdings_scan.h"
#include "services/admin/keyring.h"
#include "services/admin/permissions.h"
#include "services/admin/recorder.h"
#include "services/checkpoint/backups.h"
#include "services/checkpoint/checkpoints.h"
#include "services/checkpoint/imports.h"
#include "services/checkpoint/object_states.h"
#include "services/checkpoint/recovery.h"
#include "services/functions/calls.h"
#include "services/partition/stats.h"
#include "services/publications/names.h"
#include "services/sets/sets.h"
#include "services/tables/tables.h"
#include "tensorhold/owner.h"
#include "transport/payload/rendezvous.h"
#include "transport/serving/responder.h"

namespace tensorhold {

// Hands each admitted request to its service, and the answer back. Confined to the host's loop, which must
// stop before this is destroyed.
class Dispatcher {
 public:
  struct Config {
    HostPtr host;
    std::shared_ptr<Requester> requester;  // the owner's own
    std::shared_ptr<const Registry> registry;
    std::function<void(const Route&, const Message&)> send;
    FlowLimits limits;
    std::uint64_t max_payload_bytes = 0;
    std::uint64_t share_bytes = 0;
    Duration leak_after{};
    int threads = 0;
    LogSink log = [](LogLevel, std::string_view) {};
    Checkpoints::Config checkpoints;
    std::shared_ptr<const Keyring> keyring;
    std::shared_ptr<RegionSource> regions;  // null if no memory is shared
  };

  Dispatcher(Config config, Recovered recovered);

  const Client& client() const { return client_; }
  const ForkTable& forks() const { return references_.table(); }
  const ShardStore& parts() const { return parts_; }

  void on_message(const Route& route, const Message& message, const KeyId& key = {});
  void on_keys_reloaded();
  void on_malformed_messages(std::size_t count) { counts_.malformed_messages += count; }
  void on_tick();
  Time next_tick() const;

  // The numbers of this instant. Who holds what is counted from now on, and the next scrape has it, unless
  // there are so few forks that this one has.
  MetricsSnapshot scrape();

  // Refuses new work from now on. The future completes when all that was admitted has been answered.
  Future<> drain();

  // After drain(), whether or not that is complete. With a data directory: lets the work on named objects
  // end, says goodbye, and takes the last checkpoint.
  Future<> stop();

  // Whether nothing at all is kept: no lease, reference, name or part.
  bool empty() const;

 private:
  friend class Reports;

  Responder::Config responder_config(Farewells farewells);
  Device landing_for(const IncomingRequest& incoming) const;
  bool is_for_the_next_incarnation(const IncomingRequest& incoming) const;
  void apply();
  void on_ended(const Responder::Ended& ended);
  void on_admitted(const IncomingPtr& incoming);
  Future<Answer> serve(const IncomingPtr& incoming);
  void answer(const IncomingRequest& incoming, const Future<Answer>& outcome);
  void count(const IncomingRequest& incoming, const Error* failure, Time now);
  void count_rejection(op::CountRejectedPush::Reason reason);

  Future<Answer> report(IncomingPtr incoming, const op::Inspect& inspect);
  Future<Answer> configure(const IncomingPtr& incoming, const op::Configure& configure);
  result::Number revoke(const IncomingRequest& incoming, const op::Revoke& revoke);
  void log(LogLevel level, const std::string& message) const { config_.log(level, message); }

  Config config_;
  const Host& host_;
  Time started_;
  double started_unix_seconds_ = unix_seconds();
  History history_;
  Responder responder_;
  Responder::Effects effects_;
  bool applying_ = false;

  References references_;
  Client client_;
  Calls calls_;
  ShardStore parts_;
  Sets sets_;
  Tables tables_;
  Directory directory_;
  Names names_;
  Recorder recorder_;
  HoldingsScan holdings_scan_;
  Installer installer_;
  Checkpoints checkpoints_;
  Backups backups_;
  ObjectStates states_;
  Imports imports_;
  Permissions permissions_;

  MetricsSnapshot counts_;  // only its counters; Reports adds the gauges
  std::int64_t active_ = 0;

  bool draining_ = false;
  std::optional<Promise<>> drained_;
  std::optional<Promise<>> quiet_;  // no named object is being worked on
  Time quiet_by_ = kNever;
};

}  // namespace tensorhold
