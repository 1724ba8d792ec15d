// The versions that publishers are making, at their name's home. See Note [Versions].
#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "protocol/versions/merging.h"
#include "services/partition/partition.h"
#include "services/partition/waiters.h"

namespace tensorhold {

// Only the head has them, so after a failover every rank starts again. Confined to the loop.
class Drafts {
 public:
  struct Config {
    std::function<void(const std::string& name)> on_published;
    std::function<void(const std::string& name, const std::vector<PartitionId>&)> on_abandoned;
  };

  Drafts(Partition& partition, Config config)
      : host_(partition.host()), partition_(partition), config_(std::move(config)), waiters_(host_->loop) {}

  Future<Answer> serve(IncomingPtr incoming, const op::Offer& offer);
  Future<Answer> serve(IncomingPtr incoming, const op::Publish& publish);

  // Whether the version may yet become current.
  bool is_open(std::uint64_t id) const;

  // A reader waits for a version above `number`, which it has seen. The next default number is above it too.
  void raise_floor(const std::string& name, std::int64_t number);

  // Tells one stretch without a loss from all others.
  HistoryId history() const { return partition_.lineage().history; }

  void on_tick(Time now);
  Time next_tick() const { return alarms_.empty() ? kNever : alarms_.begin()->first.first; }
  bool idle() const { return drafts_.empty() && waiters_.empty(); }

 private:
  struct Draft;
  using DraftPtr = std::shared_ptr<Draft>;
  using Meeting = std::tuple<std::string, std::string, std::int64_t>;  // a name, a group and a version

  DraftPtr draft_for(const op::Offer& offer);
  Future<> await_plan(IncomingPtr incoming, DraftPtr draft, std::uint32_t rank, std::uint64_t ticket);
  Future<> plan(DraftPtr draft);
  Future<> switch_to(DraftPtr draft, IncomingPtr last);
  std::int64_t next_number(const op::Offer& offer);
  void leave(const DraftPtr& draft, std::uint32_t rank, std::uint64_t ticket);
  void close_meeting(const Draft& draft);
  void fail(Draft& draft, const Error& error);

  HostPtr host_;
  Partition& partition_;
  const Config config_;
  Waiters waiters_;
  std::map<std::uint64_t, DraftPtr> drafts_;  // by id
  std::map<Meeting, DraftPtr> meetings_;      // those that still lack a rank
  std::map<std::string, std::int64_t> floors_;
  std::map<std::pair<Time, std::uint64_t>, std::string> alarms_;  // by time and ticket: the name to wake
  std::uint64_t last_ticket_ = 0;
};

}  // namespace tensorhold
