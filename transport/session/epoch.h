// Telling when all the work so far has ended, while more is being started.
#pragma once

#include <memory>
#include <utility>

#include "core/async/thread_state.h"
#include "tensorhold/future.h"

namespace tensorhold {

// The work between two barriers, each piece of which holds it. It ends with the last of them, and not before
// the epoch before it.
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
