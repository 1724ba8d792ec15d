// Writing any amount into a named object, whole or not at all.
//
// Note [Staged imports]
// The values go to their owners in batches, and wait there under the sender's lease, out of everyone's sight.
// A sender that fails or dies leaves nothing, since the end of its lease frees them. Then every owner checks
// that it can take its share, and only if all can, one small request to each applies it. A new table is built
// the same way, under a claim on its name; see Note [One winner].
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/handle.h"
#include "client/scatter.h"
#include "tensorhold/client.h"

namespace tensorhold {

// `timeout` is for 16 MiB, so a request that cannot be split gets it several times.
Duration time_for_bytes(std::uint64_t bytes, Duration timeout);

// For one thread. A client has one under way at a time. Each step may take `timeout` for each batch that it
// is about. Until commit(), an error means that nothing has changed, and ends the import.
class StagedImport {
 public:
  // Into an object that exists.
  static StagedImport into(const Handle& object, Duration timeout);

  // Into a new table. It waits up to options.timeout for another creator, and throws kConflict if that wins.
  static StagedImport into_new_table(const Client& client, const std::string& name,
                                     const TableOptions& options, Duration timeout);

  // Each waits for the batch before, and must have its tensors left alone until the next call returns.
  void add(const Tensors& values);                  // of keys of the set, in their shapes
  void add(const Tensor& ids, const Tensor& rows);  // distinct int64 of shape (n,), and floats of (n, dim)
  void remove(
      std::span<const std::int64_t> ids);  // likewise distinct. All removals take effect before the rows

  // Of the shards of an object that existed, before anything is added. See Note [Marks].
  std::vector<std::string> marks();
  bool all_have(const std::string& mark);

  // Throws kResourceExhausted unless every owner has room for its share, and need evict no row for it.
  void check();

  // Non-empty `metadata` replaces the object's. An error's outcome says whether anything has changed.
  void commit(Metadata metadata);

  std::uint64_t generation() const { return id_.generation; }

 private:
  StagedImport(std::shared_ptr<Holder> holder, ObjectKey id, SetSpec spec, Duration timeout);

  Submission request(op::Import::Action action, Duration timeout) const;
  void send(std::map<PartitionId, Submission> requests);
  void send_to_all(op::Import::Action action, Duration timeout);
  void settle();
  Duration time_for_all() const;
  void commit_new_table();

  std::shared_ptr<Holder> holder_;
  ObjectKey id_;
  SetSpec spec_;
  Duration timeout_;
  std::vector<PartitionId> partitions_;
  std::map<PartitionId, Incarnation> incarnations_;           // to tell a lost shard from a dropped one
  std::map<std::string, std::vector<std::uint32_t>> slices_;  // by key
  std::optional<Response> claim_;                             // of a new table
  Scatter sent_;
  std::int64_t batches_ = 0;
};

}  // namespace tensorhold
