// Has a journal synced: each second, and at once for a reply that must wait for it.
#pragma once

#include <map>
#include <memory>

#include "services/partition/partition.h"

namespace tensorhold {

// Confined to the loop. All that waits during one sync shares the next.
class JournalSyncer {
 public:
  // `thread` is the one that syncs, trims and closes the journal. It is null if the partition has none.
  JournalSyncer(Partition& partition, std::shared_ptr<Executor> thread)
      : host_(partition.host()), journal_(partition.journal()), thread_(std::move(thread)) {}

  // Whether a reply that reflects the entries written so far has to wait for synced(). Those that wait
  // keep their order.
  bool must_wait() const {
    return journal_ != nullptr && journal_->mode() == JournalMode::kSync &&
           (journal_->synced() < journal_->written() || !waiting_.empty());
  }
  Future<> synced();

  Future<> trim(std::uint64_t entry);
  Future<> close(std::uint64_t last);

  void on_tick(Time now);
  Time next_tick() const;

  // How long the oldest entry that is not synced has been waiting.
  Duration lag(Time now) const { return behind_since_ == kNever ? Duration::zero() : now - behind_since_; }

 private:
  Future<> sync();

  HostPtr host_;
  Journal* journal_;
  std::shared_ptr<Executor> thread_;
  std::map<std::uint64_t, Promise<>> waiting_;  // by entry
  bool is_syncing_ = false;
  Time due_ = kNever;
  Time behind_since_ = kNever;
};

}  // namespace tensorhold
