// Serves the requests on tables, sweeps away the rows whose time is up, and gives their memory back.
#pragma once

#include <set>

#include "services/partition/partition.h"

namespace tensorhold {

// Confined to the loop. Large requests do the work of their turn on a worker.
class Tables {
 public:
  explicit Tables(Partition& partition)
      : host_(partition.host()), partition_(partition), scheduler_(partition.scheduler()) {}

  Future<Answer> serve(IncomingPtr incoming, const op::Rows& request);
  Future<Answer> serve(IncomingPtr incoming, const op::Scan& scan);
  Future<Answer> serve(IncomingPtr incoming, const op::Changes& request);

  // Call it after any change of a table's rows or limits.
  void plan_sweep(const TableShard& table);

  void on_tick(Time now);
  Time next_tick() const { return halted_ ? kNever : next_sweep_; }

  // From now on sweeps remove nothing. See Note [A still owner].
  void halt() { halted_ = true; }

 private:
  std::vector<ShardPtr> shards_for(const op::Rows& request) const;
  Future<Answer> read_page(IncomingPtr incoming, ObjectKey key, std::function<Answer(HostedShard&)> read);
  Future<> sweep(ShardPtr shard);

  HostPtr host_;
  Partition& partition_;
  Scheduler& scheduler_;
  std::set<const HostedShard*> being_swept_;
  Time next_sweep_ = kNever;
  bool halted_ = false;
};

// In the turn of a table or a set: commits its new settings, with that sequel.
Future<> configure_shard(Partition& partition, Tables& tables, Cause cause, ShardPtr shard,
                         Optimizer::Settings changes, Sequel sequel);

}  // namespace tensorhold
