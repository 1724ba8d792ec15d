// The parts of published versions that one partition has. See Note [Versions].
#pragma once

#include <map>
#include <ranges>

#include "protocol/versions/outline.h"
#include "services/partition/entry.h"
#include "services/partition/host.h"

namespace tensorhold {

// Confined to the loop.
class PartStore {
 public:
  // All that it has of one version.
  struct Share {
    std::int64_t number = 0;
    HistoryId history = 0;
    std::map<PartId, Tensor> parts;  // frozen bytes
    std::uint64_t bytes = 0;

    // No entry has these.
    std::uint64_t last_put = 0;      // tells whether a part has come since some moment
    mutable bool is_orphan = false;  // its home has lost the name
  };
  using Entries = std::map<ObjectKey, Share>;

  explicit PartStore(HostPtr host) : host_(std::move(host)) {}

  // Null if there is none.
  const Share* find(const ObjectKey& version) const;
  const Tensor* find(const ObjectKey& version, PartId part) const;

  const Entries& entries() const { return entries_; }
  std::ranges::subrange<Entries::const_iterator> named(const std::string& name) const {
    return {entries_.lower_bound({name, 0}), entries_.upper_bound({name, ~std::uint64_t{0}})};
  }

  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t bytes_of(const std::string& name) const;

  // For Partition.
  void apply(const ObjectKey& version, const change::PutParts& put);
  void apply(const ObjectKey& version, change::DropParts);
  void inherit(const PartStore& head);

 private:
  HostPtr host_;
  Entries entries_;
  std::uint64_t bytes_ = 0;
  std::uint64_t puts_ = 0;
};

}  // namespace tensorhold
