// Serves publishers and readers. See Note [Versions].
#pragma once

#include "services/publications/drafts.h"
#include "services/publications/owner_memory.h"
#include "services/publications/parts.h"
#include "services/publications/sweeper.h"

namespace tensorhold {

// It answers what readers ask of a name's home, and hands the rest to its members. Confined to the loop.
class Publications {
 public:
  using MayPublish = std::function<bool(const ClientInfo&)>;

  Publications(Partition& partition, std::shared_ptr<Holder> holder, TrainingStats& stats,
               MayPublish may_publish, OwnerMemory memory);

  Future<Answer> serve(IncomingPtr incoming, const op::Offer& offer) {
    return drafts_.serve(std::move(incoming), offer);
  }
  Future<Answer> serve(IncomingPtr incoming, const op::Publish& publish) {
    return drafts_.serve(std::move(incoming), publish);
  }
  Future<Answer> serve(IncomingPtr incoming, const op::StagePart& stage) {
    return parts_.serve(std::move(incoming), stage);
  }
  Future<Answer> serve(IncomingPtr incoming, const op::ReadPart& read) {
    return parts_.serve(std::move(incoming), read);
  }

  Future<Answer> serve(IncomingPtr incoming, const op::Latest& latest);
  Answer serve(const IncomingPtr& incoming, const op::Unpin& unpin);
  Future<Answer> serve(IncomingPtr incoming, const op::TidyVersions& tidy);
  Answer serve(const IncomingPtr& incoming, const op::Census& census) const;

  // As Parts::restore().
  Future<> restore(Loaded loaded);

  void on_tick(Time now);
  Time next_tick() const;
  void halt() { sweeper_.halt(); }
  bool idle() const { return waiters_.empty() && drafts_.idle(); }

 private:
  const PublishedVersion* version_for(const op::Latest& latest);
  Answer pin(const ClientInfo& reader, const op::Latest& latest, const PublishedVersion& version);
  Result expire_oldest(const std::string& name);
  bool has_room_for(const op::TidyVersions& asked) const;
  op::Census::Verdict judge(const op::Census::Question& question) const;

  HostPtr host_;
  Partition& partition_;
  const Ledger& ledger_;
  TrainingStats& stats_;
  const MayPublish may_publish_;
  const OwnerMemory memory_;
  Waiters waiters_;
  std::weak_ptr<void> sparing_;  // lives while a restore is under way
  PartChanges changes_;
  Parts parts_;
  Sweeper sweeper_;
  Drafts drafts_;
};

}  // namespace tensorhold
