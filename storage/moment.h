// What a checkpoint has of its partition beside the objects, so that the journal can go on from it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tensorhold/time.h"
#include "transport/auth/curve_keys.h"
#include "transport/ids.h"

namespace tensorhold {

// A stretch in which a partition has lost nothing.
struct Lineage {
  HistoryId history = 0;
  std::string start;       // in words: what it began from
  double rolled_back = 0;  // when it began with a loss, in Unix seconds
  bool marks_all = false;  // nothing has been written since that loss
};

// What a partition knows of one client's writes. See Note [Sessions].
struct SessionState {
  struct LastCalls {
    RequestId write = 0;
    RequestId push = 0;  // to a table
  };

  KeyId key;
  Duration ttl{};
  bool ended = false;
  RequestId floor = 0;                            // nothing is known of the calls below it
  std::map<RequestId, std::uint64_t> answers;     // by call, for those that have run
  std::map<std::uint64_t, LastCalls> last_calls;  // by the object's generation
};

struct SessionStates {
  std::map<Incarnation, SessionState> by_origin;
  bool has_forgotten = false;  // some that had ended
};

struct Moment {
  Time time;  // on the clock of the run that saved it
  Lineage lineage;
  std::vector<std::string> marked;  // the objects that have not been written since the loss
  SessionStates sessions;
};

}  // namespace tensorhold
