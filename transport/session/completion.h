// How the program hears that a request has finished, and that all the requests before a barrier have.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "core/async/thread_state.h"
#include "core/clock.h"
#include "tensorhold/future.h"
#include "transport/session/pending.h"

namespace tensorhold {

// Tells the request's trace and observers, and then calls its complete(). Call it under no lock. `client` is
// the name for this side's spans.
//
// A request that involves a GPU completes later, when its reply has reached that GPU. The GPU's courier then
// runs the callbacks, so they may block in the driver and hold up no other request. See Note [Driver calls].
void complete_request(std::unique_ptr<OutgoingRequest> request, const std::string& client,
                      const Clock& clock);

// The requests between two barriers, each of which holds the epoch. It ends with the last of them, and not
// before the epoch before it.
class Epoch {
 public:
  Epoch() = default;
  Epoch(const Epoch&) = delete;
  Epoch& operator=(const Epoch&) = delete;
  ~Epoch() {
    over_.set_value();
    run_flattened([later = std::move(next_)]() mutable { later.reset(); });
  }

  // Puts a new epoch in the place of `current`, and gives the old one.
  static std::shared_ptr<Epoch> advance(std::shared_ptr<Epoch>& current) {
    std::shared_ptr<Epoch> ended = std::exchange(current, std::make_shared<Epoch>());
    ended->next_ = current;
    return ended;
  }

  Future<> over() const { return over_.future(); }

 private:
  Promise<> over_;
  std::shared_ptr<Epoch> next_;
};

}  // namespace tensorhold
