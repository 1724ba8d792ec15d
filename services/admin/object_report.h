// An owner's view of the named objects. merge_objects() joins the views of all owners.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/reports/objects.h"
#include "services/partition/partition.h"

namespace tensorhold {

// Gives a row for each name that this owner is home to, and for each shard that it holds. For use on the
// loop.
class ObjectReport {
 public:
  explicit ObjectReport(const Partition& partition)
      : host_(*partition.host()),
        names_(partition.directory().entries()),
        shards_(partition.shards().entries()),
        parts_(partition.parts()),
        ledger_(partition.directory().ledger()),
        history_(partition.lineage().history) {}

  // The names that start with `prefix`, in order, from the name `from` on.
  report::ObjectPage page(const std::string& from, const std::string& prefix) const;

  report::ObjectRows all() const;
  report::ObjectRows named(const std::vector<std::string>& names) const;
  report::ObjectRows largest(std::size_t count) const;
  report::ObjectRows in_detail(const std::string& name) const;

 private:
  report::ObjectPage range(const std::string& from, const std::string& prefix, std::size_t most) const;
  std::optional<std::string> first_from(const std::string& least) const;
  void add_rows(const std::string& name, bool detailed, report::ObjectRows& rows) const;
  report::ObjectRow name_row(const std::string& name, const Directory::Entry& entry, bool detailed) const;
  report::ObjectRow publication_row(const std::string& name, bool detailed) const;
  report::ObjectRow shard_row(const ObjectKey& key, const HostedShard& shard, bool detailed) const;

  const Host& host_;
  const Directory::Entries& names_;
  const ShardStore::Entries& shards_;
  const PartStore& parts_;
  const Ledger& ledger_;
  const HistoryId history_;
};

}  // namespace tensorhold
