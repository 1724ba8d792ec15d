// Publications: numbered, immutable versions of a model under one name.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorhold/parameters.h"
#include "tensorhold/value.h"

namespace tensorhold {

// Where a rank's tensor lies in the whole one.
struct Piece {
  Shape offset;
  Shape shape;  // of the whole
};

struct PublishOptions {
  // Must be above all that the name has had. Default: one more than the owner or this client has seen,
  // from 1.
  std::optional<std::int64_t> version;
  Timeout timeout;

  // If false, publish_async() reads its tensors later: leave them alone until it is complete.
  bool copy = true;

  // Several ranks publish one version together by giving the same `version`, `ranks` and `group`. Give each
  // run of a job another group, so that a rank that has restarted never meets one that has not.
  int rank = 0;
  int ranks = 1;
  std::string group;
  std::map<std::string, Piece> pieces;  // by key, for the tensors that are not whole

  std::optional<DType> dtype;  // a float dtype to store floats of 16 bits or more in
  int keep = 1;                // how many of the last versions stay without a reader

  // Neither may hold a reference. Ranks that both give one must give the same.
  Value meta;
  Dict extras;  // entries of the version that are no tensors
};

struct LatestOptions {
  std::optional<std::int64_t> newer_than;  // wait for a later version, or for the first
  Timeout timeout;                         // zero asks the owner, but waits for no version

  // That of the snapshot whose version is `newer_than`. If the name's numbers have started again since, any
  // version is newer. Default: that of this client's last snapshot.
  std::optional<std::uint64_t> epoch;
};

// Which elements of a version a pull wants, and which it has already.
struct Selection {
  struct Range {
    std::int64_t start = 0;
    std::int64_t stop = 0;
    bool is_index = false;  // it has one element, and the result lacks this axis
  };

  std::map<std::string, std::vector<Range>> slices;  // by key, for its first axes

  // `out` holds that version, so only what has changed need travel. If it does not, the pull is only slower.
  std::optional<std::int64_t> since;

  bool strict = true;  // unless `keys` is given, `out` must have every tensor's key
};

// One version, which its owners keep for as long as anyone holds it, unless they need its memory for a new
// one. Its pulls then throw kExpired. It is held until every copy is released or destroyed. Pulls from a
// released copy throw kClosed.
class Snapshot {
 public:
  struct Contents;
  class Pin;
  Snapshot(std::shared_ptr<const Contents> contents, std::shared_ptr<Pin> pin)
      : contents_(std::move(contents)), pin_(std::move(pin)) {}

  const std::string& name() const;
  std::int64_t version() const;
  std::uint64_t epoch() const;            // another whenever the name's numbers may have started again
  std::vector<std::string> keys() const;  // those of the tensors, and then those of the extras

  // Of a tensor. They throw kInvalidArgument for any other key.
  const Shape& shape(const std::string& key) const;
  DType dtype(const std::string& key) const;

  Value meta() const;
  Dict extras() const;

  // As ParameterSet's, for the tensors. Every pull of one snapshot gives the same values.
  Tensors pull(const PullOptions& options = {}, const Selection& selection = {}) const;
  Future<Tensors> pull_async(const PullOptions& options = {}, const Selection& selection = {}) const;

  void release() { pin_.reset(); }
  bool released() const { return pin_ == nullptr; }

 private:
  const std::shared_ptr<Pin>& pin() const;

  std::shared_ptr<const Contents> contents_;
  std::shared_ptr<Pin> pin_;
};

}  // namespace tensorhold
