// Publications: numbered, immutable versions of a model under one name.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/parameters.h"
#include "tensorhold/rref.h"

namespace tensorhold {

struct PublishOptions {
  // Must be above the current one. Default: one more than the owner or this client has seen, from 1.
  std::optional<std::int64_t> version;
  Timeout timeout;
  bool copy =
      true;  // if false, publish_async() reads its tensors later: leave them alone until it is complete
};

struct LatestOptions {
  std::optional<std::int64_t> newer_than;  // wait for a later version, or for the first
  Timeout timeout;                         // zero asks the owner, but waits for no version
};

// One version, which its owner keeps for as long as anyone holds it. Copies are like those of an RRef:
// they share one fork, and pulls from a released one throw kClosed.
class Snapshot {
 public:
  struct Contents;
  Snapshot(std::shared_ptr<const Contents> contents, RRef ref)
      : contents_(std::move(contents)), ref_(std::move(ref)) {}

  const std::string& name() const;
  std::int64_t version() const;
  std::vector<std::string> keys() const;

  // As ParameterSet's. Every pull of one snapshot gives the same values.
  Tensors pull(const PullOptions& options = {}) const;
  Future<Tensors> pull_async(const PullOptions& options = {}) const;

  void release() { ref_.release(); }
  bool released() const { return ref_.released(); }

 private:
  const std::shared_ptr<Fork>& fork() const;

  std::shared_ptr<const Contents> contents_;
  RRef ref_;
};

}  // namespace tensorhold
