// Finding a version, and holding it. See Note [Versions].
#pragma once

#include "client/state.h"
#include "protocol/specs/set_keys.h"
#include "protocol/versions/outline.h"

namespace tensorhold {

struct Snapshot::Contents {
  Contents(ObjectKey of, std::int64_t numbered, std::uint64_t in_epoch, HistoryId within, Outline read);

  const ObjectKey version;
  const std::int64_t number;
  const std::uint64_t epoch;
  const HistoryId history;  // of the home, when it gave this version
  const Outline outline;
  const std::vector<SetSpec::Key> keys;  // the outline's, as a Matching takes them
  const KeyIndex index{keys, "publication"};
};

// The home holds the version for this client until this is destroyed, or the client's session ends.
class Snapshot::Pin {
 public:
  Pin(std::shared_ptr<Holder> of, std::string named) : holder(std::move(of)), name(std::move(named)) {}
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin();

  enum class State : std::uint8_t { kNone, kDoubtful, kPlaced };

  const std::shared_ptr<Holder> holder;
  const std::string name;
  const std::uint64_t id = holder->requester().fresh_id();
  State state = State::kNone;
};

// Both come after the client's publish_async() calls of that name.
Future<std::optional<Snapshot>> start_latest(const Client::State& client, const std::string& name,
                                             const LatestOptions& options, Site site);
Future<std::optional<Snapshot>> start_snapshot(const Client::State& client, const std::string& name,
                                               std::int64_t number, Timeout timeout, Site site);

}  // namespace tensorhold
