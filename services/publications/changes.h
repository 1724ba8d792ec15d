// What has changed in a partition's parts from each version to the next. See Note [Patches].
#pragma once

#include <map>
#include <memory>

#include "services/partition/partition.h"

namespace tensorhold {

// Where readers have asked for changes, a part is compared with the one before as soon as it comes. Where
// they have only read, that is left until one asks, or the older part is freed. A publication that nobody
// reads costs nothing, and a publisher never waits for a comparison. Only the head has the results. Confined
// to the loop.
class PartChanges {
 public:
  using Step = Future<std::optional<Tensor>>;  // a patch, unless too much has changed

  explicit PartChanges(const Partition& partition) : host_(partition.host()), parts_(partition.parts()) {}

  // Each is for a part that the partition has.
  void on_staged(const ObjectKey& version, PartId part);
  void on_read(const ObjectKey& version, PartId part, bool asks_for_changes);

  // The steps from the version `since` to this one, or nothing if some are not known.
  std::optional<std::vector<Step>> steps_since(std::int64_t since, const ObjectKey& version, PartId part);

  void before_freeing(const ObjectKey& version);

  // Gives back the memory of the name's patches.
  void forget(const std::string& name);

 private:
  // One part of one version, in a chain back through the earlier ones.
  struct Link {
    std::int64_t number = 0;
    std::optional<Tensor> bytes;  // until it is freed
    bool was_read = false;
    bool was_asked_for_changes = false;
    std::shared_ptr<Link> earlier;
    std::weak_ptr<Link> later;
    std::optional<Step> step;  // from `earlier`
  };

  const std::shared_ptr<Link>& link_of(const ObjectKey& version, PartId part);
  bool compare_with_earlier(Link& link) const;
  static bool is_anywhere(const Link* from, bool Link::* flag);  // there or earlier
  static void shorten(Link& newest);

  HostPtr host_;
  const PartStore& parts_;
  std::map<ObjectKey, std::map<PartId, std::shared_ptr<Link>>> links_;
};

}  // namespace tensorhold
