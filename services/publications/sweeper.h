// Frees the parts of versions that their homes no longer have. See Note [Versions].
#pragma once

#include <list>
#include <map>

#include "rref/holder/holder.h"
#include "services/publications/changes.h"

namespace tensorhold {

// A partition frees parts only on the answer to a question of its own, so that no late message can free what
// a restore has brought back. It asks when the home prompts it to, and now and then in case a prompt was
// lost.
//
// A home that has lost everything, or has been given the wrong data directory, does not know the name. Those
// parts stay, as orphans, until the name is published again or dropped.
//
// Confined to the loop.
class Sweeper {
 public:
  using Judge = std::function<op::Census::Verdict(const op::Census::Question&)>;

  // `judge` answers for this partition's own names, and `holder` is the owner's own client.
  Sweeper(Partition& partition, PartChanges& changes, Judge judge, std::shared_ptr<Holder> holder);

  // At the home: has those partitions sweep the name, soon.
  void prompt(const std::string& name, const std::vector<PartitionId>& partitions, bool with_orphans);

  // Gives the number of versions that it has freed. It never fails.
  Future<std::uint64_t> sweep(const std::string& name, bool with_orphans);

  bool uses_freed_parts(const Payload& payload) const;

  // Completes when nothing uses the parts that have been freed. It gives up soon, since the network keeps a
  // few chunks for as long as their reader is silent.
  Future<> await_memory(IncomingPtr incoming);

  void on_tick(Time now);
  Time next_tick() const;
  void halt() { halted_ = true; }

 private:
  using Asked = std::vector<std::pair<op::Census::Question, std::uint64_t>>;  // with the share's last put

  Future<std::uint64_t> settle(PartitionId home, Asked asked, bool with_orphans);
  Future<result::Numbers> ask(PartitionId home, op::Census census);
  void free(const ObjectKey& version);
  void look_further();

  HostPtr host_;
  Partition& partition_;
  PartChanges& changes_;
  const Judge judge_;
  const std::shared_ptr<Holder> holder_;
  std::map<std::pair<std::string, PartitionId>, bool> prompts_;
  std::list<std::weak_ptr<Storage>> freed_;
  ObjectKey next_to_look_at_;
  Time next_look_;
  bool halted_ = false;
};

}  // namespace tensorhold
