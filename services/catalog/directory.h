// The names that one partition is home to.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "services/catalog/ledger.h"
#include "services/partition/host.h"
#include "tensorhold/rref.h"

namespace tensorhold {

// The names of sets, tables and publications are the partition's state, and change only by its entries.
// Claims and bound references hang on leases, so only the head has them. Confined to the loop.
class Directory {
 public:
  static constexpr std::size_t kMaxNames = std::size_t{1} << 20;

  // Reserves a name while a client creates its object. See Note [One winner].
  struct Claim {
    Promise<> ended;  // completes when the claim is destroyed
  };
  struct Committed {
    std::vector<Incarnation> incarnations;
  };
  struct Published {};  // the ledger has its versions
  struct Entry {
    std::variant<Claim, Committed, RRef, Published> state;
    std::uint64_t generation = 0;
    std::string creator;
    Time used;
    bool is_table = false;   // what is claimed or committed
    double rolled_back = 0;  // when a publication last was, in Unix seconds

    const char* noun() const;

    // Whether it names a reference whose fork has ended, with its owner or with this owner's lease there.
    bool lapsed() const;
  };
  using Entries = std::map<std::string, Entry>;

  explicit Directory(HostPtr host) : host_(std::move(host)) {}

  // Null if the name is free. It counts as a use of the name.
  Entry* find(const std::string& name);

  // The current version, or null if the name is free. Throws kConflict if it names something else.
  const PublishedVersion* publication(const std::string& name);

  // Throws kInvalidArgument or kResourceExhausted unless the name is here, or could be added.
  void require_room_for(const std::string& name) const;

  // For a claim or a reference. The name is free.
  void add(const std::string& name, Entry entry);
  void erase(const std::string& name) { entries_.erase(name); }

  // For Partition. The first and the third take the place of whatever has the name.
  void apply(const ObjectKey& key, const change::Name& name);
  void apply(const ObjectKey& key, change::Unname);
  void apply(const ObjectKey& key, const change::Publish& publish);
  void apply(const ObjectKey& key, const change::RecallVersion& recall);
  void apply(const change::Begin& begin, PartitionId self);

  void apply(const change::EndSession& end) { ledger_.end_session(end.origin); }
  template <class Change>
    requires requires(Ledger& ledger, const Change& change) { ledger.apply(std::string(), change); }
  void apply(const ObjectKey& key, const Change& change) {
    ledger_.apply(key.name, change);
  }
  void inherit(const Directory& head);

  const Entries& entries() const { return entries_; }
  const Ledger& ledger() const { return ledger_; }
  void listen_to_ledger(Ledger::Listener listener) { ledger_.set_listener(std::move(listener)); }

 private:
  HostPtr host_;
  Entries entries_;
  Ledger ledger_;
};

// The kConflict for a caller who took the name for a `wanted`.
Error other_kind(const std::string& name, const Directory::Entry& entry, const char* wanted);

}  // namespace tensorhold
