// The changes that a partition's state can undergo, as plain data.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "protocol/incoming_request.h"
#include "storage/journal_segments.h"
#include "storage/moment.h"
#include "storage/page.h"
#include "storage/record.h"
#include "tensor/optim/row_step.h"

namespace tensorhold {

struct Loaded;

// The call that an entry carries out, for its client's session. See Note [Sessions].
struct SessionWrite {
  Incarnation origin = 0;
  KeyId key;
  Duration ttl{};
  RequestId call = 0;
  RequestId floor = 0;
  std::uint64_t answer = 0;  // the number in its reply, if that has one
  bool is_push = false;      // to tables, and so to every partition
  bool is_abandoned = false;
};

// Note [Entries]
// A partition's head makes every change in three steps:
//
//   prepare   checks the request, and takes each decision that needs the clock, the memory budget or a random
//             number. The result is a change below. The state is as it was.
//   reserve   allocates the memory that the change needs. It may fail, and the state is still as it was.
//   apply     alters the state. It decides nothing and cannot fail, unless a GPU does.
//
// A follower runs only the last two. It never admits, expires or evicts a row, and never closes a round. It
// computes a step's coefficients again, but with no function that depends on the machine. So it ends with the
// same bits as its head. Replaying the journal is following too.
namespace change {

// --- The whole partition ---

// A run of an owner begins. With a loss, the open rounds and their workers are forgotten.
struct Begin {
  Lineage lineage;
  bool is_loss = false;
  Duration downtime{};  // how far the new run's clock is ahead of the last entry's
};

struct EndSession {
  Incarnation origin = 0;
  bool is_closed = false;  // by its client, which will therefore send nothing again
};

// All parties have come, and these calls of theirs are answered.
struct PassBarrier {
  std::vector<SessionWrite> calls;
};

// The head has cut a checkpoint across the cluster here, so each follower takes one too. It changes nothing.
struct Cut {
  std::uint64_t id = 0;  // these four are as in Heading
  std::string cause;
  std::uint64_t common = 0;
  std::vector<std::string> uneven;
};

// --- Shards and names ---

// A new shard, or a new state for a shard that exists.
struct Install {
  Record record;
  PageSource pages;  // only followers call it: the head has built the shard already
  Time time;         // that the ages of rows are counted from
  bool from_storage = false;
  bool keeps_round = false;       // the open round and its sums stay
  Pieces journaled;               // the pages
  std::shared_ptr<Loaded> built;  // from them, if a follower has done that ahead
};
struct RemoveShard {};
struct MarkInUse {};
struct Configure {
  Optimizer::Settings changes;
  Time time;
};
struct SetMetadata {
  std::map<std::string, std::string> metadata;
};

// Makes the name point to the object's generation.
struct Name {
  std::string creator;
  bool is_table = false;
  std::vector<Incarnation> incarnations;
};
struct Unname {};

// --- Publications; see Note [Versions] ---

// A whole version by its keys, which only the journals of earlier owners have. See StoredVersion.
struct PublishKeys {
  std::int64_t number = 0;
  std::string publisher;
  std::optional<double> rolled_back;
  Page tensors;
  Pieces journaled;  // that page
};

// These two are of a name and a version's id.
struct PutParts {
  std::int64_t number = 0;  // that the version has, or is likely to get
  HistoryId history = 0;    // of its home, when it was made
  Page parts;               // frozen bytes
  Pieces journaled;         // that page
};
struct DropParts {};

// The rest are at the home. This one makes the version current, whatever had the name.
struct Publish {
  PublishedVersion version;
  std::uint32_t keep = 1;
  std::optional<double> rolled_back;  // if it comes from storage
};
// A version just as a checkpoint has it. No journal has this, since the checkpoint stands for it.
struct RecallVersion {
  PublishedVersion version;
  bool is_current = false;
  double rolled_back = 0;
};
struct PinVersion {
  std::uint64_t version = 0;
  SnapshotPin pin;
};
struct UnpinVersion {
  Incarnation origin = 0;
  std::uint64_t pin = 0;
};
struct ExpireVersion {
  std::uint64_t version = 0;
};

// --- Parameter sets ---

struct WriteSlices {
  enum class Action : std::uint8_t { kAssign, kStep, kAddToSums, kStepWithMean };
  struct Slice {
    std::uint32_t index = 0;
    Tensor values;                 // weights or gradients; a step with the mean has none
    std::optional<StepRule> rule;  // of a step
  };

  Action action = Action::kAssign;
  std::vector<Slice> slices;
  std::int64_t pushes = 0;       // that the mean is of
  std::vector<KeyGroup> groups;  // the tunables that the rules were made with
  std::optional<CallId> staged;  // whose slices these are. The entry then leaves them out
};

struct JoinRounds {
  std::shared_ptr<const ClientInfo> worker;
};
struct CountPush {
  std::shared_ptr<const ClientInfo> worker;
  std::vector<KeyGroup> groups;
  Time time;
};
struct CloseRound {};
struct LeaveRounds {
  LeaseId worker = 0;
  std::string how;
};
struct ReturnToRounds {
  std::shared_ptr<const ClientInfo> worker;  // under its first lease since a restart
};

// --- Tables ---

// Makes some of the rows, marks all that then exist as used, and writes to them. For an id that is left
// without a row, a pull counts towards its admission, and a gradient is dropped.
struct UseRows {
  enum class Action : std::uint8_t { kPull, kStep, kAssign };

  Action action = Action::kPull;
  Tensor ids;
  Time time;
  Tensor values;                    // a row for each id: float32 gradients, or weights
  std::optional<RowStepRule> rule;  // of a step
  std::vector<std::size_t> made;    // the places in `ids` of the new rows, rising
  Optimizer::Settings settings;     // the tunables that the rule was made with
};

struct EraseRows {
  bool empty() const { return expired.empty() && evicted.empty() && removed.empty(); }

  std::vector<std::int64_t> expired;
  std::vector<std::int64_t> evicted;
  std::vector<std::int64_t> removed;  // by a request, which also forgets their counts of pulls
};

// One step of moving the rows together, so that memory can go back to the system. Each copy moves its own.
struct PackRows {};

// See Note [Changes].
struct StartLog {
  std::uint64_t id = 0;
};

// --- Objects that span partitions; see Note [One order] ---

struct Stage {
  StagedCall call;
};
struct Discard {
  CallId call;
};

// The shard reaches a decision, which the entry's other changes carry out. One without a call closes a round.
struct Advance {
  std::uint64_t position = 0;
  CallId call;
  bool was_staged = false;
};

// At the home: every shard has come this far.
struct ForgetDecisions {
  std::uint64_t up_to = 0;
};

}  // namespace change

// The journal knows a change by its place here, so a new one goes last.
using Change =
    std::variant<change::Begin, change::EndSession, change::Install, change::RemoveShard, change::MarkInUse,
                 change::Configure, change::SetMetadata, change::Name, change::Unname, change::PublishKeys,
                 change::WriteSlices, change::JoinRounds, change::CountPush, change::CloseRound,
                 change::LeaveRounds, change::ReturnToRounds, change::UseRows, change::EraseRows,
                 change::Stage, change::Discard, change::Advance, change::ForgetDecisions, change::PutParts,
                 change::DropParts, change::Publish, change::PinVersion, change::UnpinVersion,
                 change::ExpireVersion, change::RecallVersion, change::PackRows, change::StartLog,
                 change::Cut, change::PassBarrier>;
using Changes = RecycledVector<std::pair<ObjectKey, Change>>;

// Further changes of an entry, which the loop applies within the same turn: to the shard's rounds and its
// order.
using Sequel = std::vector<Change>;

// Changes that happen together, each to one object. A partition numbers its entries from 1.
struct Entry {
  std::uint64_t number = 0;
  Time time;
  Changes changes;
  std::optional<SessionWrite> write;
  bool is_asked = false;  // for by a client
};

}  // namespace tensorhold
