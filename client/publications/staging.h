// Getting a draft's parts onto the owners, and making room for them there. See Note [Versions].
#pragma once

#include <map>
#include <string>

#include "client/scatter.h"
#include "protocol/versions/outline.h"

namespace tensorhold {

// Asks that of every partition.
Scatter tidy_everywhere(Holder& holder, const op::TidyVersions& tidy, Time deadline);

// Lets the oldest version go that only readers hold, of `name` if it has one and else of any names, and waits
// for the memory. False if there is none. `holder` outlives the future.
Future<bool> expire_for_room(Holder& holder, std::string name, Time deadline);

// What the home has answered to an offer. The draft lasts as long as this does, which outlives its futures.
class OpenDraft {
 public:
  OpenDraft(Holder& holder, const std::string& name, const Response& offered);

  const ObjectKey& version() const { return version_; }

  // A follower cannot refuse a part, and leaves its chain if it has no room. So this makes room for all
  // ahead.
  Future<> make_room_for_copies(Time deadline) const;

  // However it ends, nothing reads the given parts after that.
  Future<> stage(std::map<PartId, Payload> given, Time deadline) const;

 private:
  Future<bool> make_room(bool has_tidied, Time deadline) const;
  Future<Response> send(PartId part, Payload bytes, Time deadline) const;

  Holder& holder_;
  ObjectKey version_;
  std::int64_t number_ = 0;
  HistoryId history_ = 0;
  std::uint64_t bytes_ = 0;  // of all ranks
  std::shared_ptr<void> receipt_;
};

}  // namespace tensorhold
