// The copies that an owner has: one for good in a static cluster, and those that its map gives it in another.
#pragma once

#include <memory>
#include <span>

#include "protocol/reports/reports.h"
#include "services/head/copy.h"

namespace tensorhold {

// Confined to the loop.
class Copies {
 public:
  virtual ~Copies() = default;

  // Null unless this owner is the partition's head.
  virtual Copy* served(PartitionId partition) = 0;
  virtual std::vector<Copy*> all() = 0;

  virtual Future<Answer> serve(const IncomingPtr& incoming, const op::Relay& relay) = 0;
  virtual Future<Answer> serve(const IncomingPtr& incoming, const op::Rearrange& rearrange) = 0;
  virtual void on_heartbeat(const Heartbeat& /*beat*/) {}
  virtual void on_tick(Time now) = 0;
  virtual Time next_tick() const = 0;

  // The first two steps of a stop. The future completes when other owners have taken over all that they can.
  virtual Future<> hand_over() { return ready_future(); }
  virtual void halt() = 0;

  // Whether it has every copy that it is meant to have.
  virtual bool is_complete() const { return true; }
  virtual report::Partitions report() = 0;
  virtual std::optional<ReplicationStats> stats() const { return std::nullopt; }
};

std::unique_ptr<Copies> sole_copy(const CopyMeans& means, Quarters quarters, Recovered recovered);

}  // namespace tensorhold
