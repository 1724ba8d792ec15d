// Serves the requests on tables, and sweeps away the rows whose time is up.
#pragma once

#include "services/partition/shard_store.h"

namespace tensorhold {

// Confined to the loop. A request joins the lines of all its tables in one step, so no two can wait for
// each other. Large ones take their turn on a worker.
class Tables {
 public:
  Tables(HostPtr host, ShardStore& parts) : host_(std::move(host)), parts_(parts) {}

  Future<Answer> access(IncomingPtr incoming, const op::Rows& rows);
  Future<Answer> scan(IncomingPtr incoming, const op::Scan& scan);
  Future<Answer> configure(IncomingPtr incoming, const op::Configure& configure);

  void on_installed(const TableShard& shard) { plan_sweep(shard); }
  void on_tick(Time now);
  Time next_tick() const { return halted_ ? kNever : next_sweep_; }

  // From now on sweeps remove nothing. See Note [A still owner].
  void halt() { halted_ = true; }

 private:
  using EntryPtr = std::shared_ptr<ShardStore::Entry>;

  std::vector<EntryPtr> entries_for(const op::Rows& rows) const;
  Future<> sweep(ObjectKey table, EntryPtr entry);
  void plan_sweep(const TableShard& shard);

  HostPtr host_;
  ShardStore& parts_;
  Time next_sweep_ = kNever;
  bool halted_ = false;
};

}  // namespace tensorhold
