// Keeps copies of tables and parameter sets current in another cluster, such as one that serves a model.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tensorhold/client.h"

namespace tensorhold {

// What one call of Mirror::sync() has done.
struct Synced {
  bool whole = false;        // it copied all of the object, and not only changes
  std::int64_t rows = 0;     // of a table, that it wrote
  std::int64_t removed = 0;  // and that it removed
  std::int64_t bytes = 0;
  Duration lag{};  // the copy now has every change that is older than this
};

struct MirrorOptions {
  bool take_over = false;  // a copy that was made from another cluster, whose contents are then replaced
};

// One object's copy, which has the same name and no optimizer. It takes no write but the mirror's, and a pull
// from it stores no row. The copy itself remembers how far it has come, so a new Mirror goes on from there.
//
// For one thread at a time. Mirrors that sync at the same time need a `target` client each.
class Mirror {
 public:
  Mirror(Client source, Client target, std::string name, MirrorOptions options = {});

  // Brings the copy up to date, and makes it if there is none. Throws kConflict if something else has its
  // name. After an error the copy is still readable, and the next call catches up. `timeout` is per batch.
  Synced sync(Timeout timeout = {});

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tensorhold
