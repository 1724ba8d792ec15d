// The names that one owner is home to. It decides who creates each; see Note [One winner].
#pragma once

#include <map>
#include <string>
#include <variant>

#include "services/partition/shard_store.h"
#include "tensorhold/rref.h"

namespace tensorhold {

// Confined to the loop.
class Directory {
 public:
  static constexpr std::size_t kMaxNames = std::size_t{1} << 20;

  struct Claim {
    Promise<> ended;  // by being dropped
  };
  struct Committed {
    std::vector<Incarnation> incarnations;
  };
  struct Published {
    std::int64_t version = 0;
    std::vector<SetSpec::Key> keys;
    std::uint64_t bytes = 0;
    RRef ref;  // the owner's own fork
  };
  struct Entry {
    std::variant<Claim, Committed, RRef, Published> state;
    std::uint64_t generation = 0;
    std::string creator;
    Time used;
    bool is_table = false;   // what is claimed or committed
    double rolled_back = 0;  // of a publication, as for a part

    const char* noun() const;

    // Whether it names a reference whose fork has ended, with its owner or with this one's lease there.
    bool lapsed() const;
  };
  using Entries = std::map<std::string, Entry>;

  Directory(HostPtr host, const ShardStore& parts) : host_(std::move(host)), parts_(parts) {}

  Future<Answer> open(IncomingPtr incoming, const op::Open& open, bool may_create);
  void commit(const op::Commit& commit);
  Result unname(const std::string& name);

  // `ref` is the owner's own fork, and confirmed.
  void bind(const std::string& name, RRef ref, const std::string& creator);
  RRef lookup(const std::string& name);

  // Null if the name is free. Throws kConflict if it is something else.
  const Published* publication(const std::string& name);
  void publish(const std::string& name, Published version, const std::string& publisher);

  // In place of whatever has the name.
  void restore(const std::string& name, Entry entry);

  const Entries& entries() const { return entries_; }

 private:
  Entry* find(const std::string& name);
  Entry& insert(const std::string& name, Entry entry);
  Answer grant_claim(const op::Open& open, const std::string& creator);
  result::Opened describe(const std::string& name, const Entry& entry) const;

  HostPtr host_;
  const ShardStore& parts_;
  Entries entries_;
};

}  // namespace tensorhold
