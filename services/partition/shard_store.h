// The parts of parameter sets and tables that one owner holds, by name and generation.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "core/async/serial_queue.h"
#include "protocol/incoming_request.h"
#include "services/partition/host.h"
#include "services/sets/rounds.h"
#include "services/sets/set_shard.h"
#include "services/tables/table_shard.h"

namespace tensorhold {

// Confined to the loop. Each request's operation lives as long as its exchange.
class ShardStore {
 public:
  static constexpr std::size_t kMaxParts = std::size_t{1} << 20;

  // In place of the incarnation that took a part, from a home that has been rolled back. The object may have
  // been dropped or replaced since its checkpoint, so to the home's clients a part that is not here is lost.
  static constexpr Incarnation kUnvouched = 1;

  struct Usage {
    std::uint64_t total_bytes() const { return weight_bytes + state_bytes + index_bytes; }

    std::uint64_t version = 0;
    std::uint64_t weight_bytes = 0;
    std::uint64_t state_bytes = 0;
    std::uint64_t index_bytes = 0;
  };

  // The part or the shard is for whoever has the turn in `line`; the methods here need none.
  struct Entry {
    bool ready() const { return part || shard; }  // not while it is being written
    const SetSpec& spec() const { return part ? part->spec() : table_spec; }
    Usage usage() const;
    bool overflowed() const { return part ? part->overflowed() : shard->status().overflowed_rows > 0; }
    void note_use(Time now) {
      used = now;
      in_use = true;
    }

    SerialQueue line;
    std::string creator;
    Time used;
    bool in_use = false;  // which proves, away from the home, that it was committed
    HistoryId home_history = 0;
    double rolled_back = 0;  // when it last was, in Unix seconds
    bool from_disk = false;

    std::shared_ptr<SetShard> part;
    std::optional<Rounds> rounds;  // of a set with workers
    std::optional<Error> stuck;    // why the round that is due could not take its step

    std::shared_ptr<TableShard> shard;
    SetSpec table_spec;  // the loop's copy of the shard's
    bool sweeping = false;
  };
  using Entries = std::map<ObjectKey, std::shared_ptr<Entry>>;

  explicit ShardStore(HostPtr host) : host_(std::move(host)), own_lines_(host_->loop) {}

  Future<Answer> write(IncomingPtr incoming, const op::CreateShard& write);

  // Throws kOwnerLost if a part in use has the name, and was made in another history of its home.
  void require_not_orphaned(const std::string& name, HistoryId home_history) const;

  result::Numbers survey(const std::string& name) const;
  void remove(const ObjectKey& set);

  // The entry that there is, or else a new one that is not ready. Throws kResourceExhausted.
  std::shared_ptr<Entry> find_or_add(const ObjectKey& set);

  // Note [Fair lines]
  // A client may have thousands of requests for one part, and the others must not wait behind them all. So a
  // request first takes its turn among those of its own lease, and only then joins the part's line.
  std::vector<Permit> join_own_lines(const IncomingRequest& incoming,
                                     std::span<const std::shared_ptr<Entry>> entries);

  // Completes when the requests that are in the lease's own lines are through.
  Future<> caught_up(LeaseId lease) const {
    return own_lines_.through({lease, 0}, {lease, ~std::uintptr_t{0}});
  }

  // These throw kNotFound or kOwnerLost, and the last two kConflict for the other kind.
  const std::shared_ptr<Entry>& at(const ObjectKey& set, const char* noun = "object") const;
  const std::shared_ptr<Entry>& set_at(const ObjectKey& set) const;
  const std::shared_ptr<Entry>& table_at(const ObjectKey& table) const;

  const Entries& entries() const { return entries_; }

 private:
  HostPtr host_;
  Entries entries_;
  SerialQueues<std::pair<LeaseId, std::uintptr_t>> own_lines_;  // by lease and entry
  std::set<std::uint64_t> dropped_;  // generations that came from disk, and were removed
};

}  // namespace tensorhold
