#include "services/partition/gate.h"

#include <utility>

#include "core/internals.h"

namespace tensorhold {
namespace {

// These end the bar, so they must not wait behind a request that it stops.
bool belongs_to_a_cut(const Operation& operation) {
  const auto* checkpoint = std::get_if<op::Checkpoint>(&operation);
  const auto* dump = std::get_if<op::Dump>(&operation);
  return std::holds_alternative<op::Hold>(operation) ||
         (checkpoint != nullptr && checkpoint->cut.hold != 0) ||
         (dump != nullptr && dump->anew && dump->anew->hold != 0);
}

}  // namespace

bool Gate::must_wait(const IncomingRequest& request, bool is_behind_another) const {
  return !belongs_to_a_cut(request.operation) && (is_behind_another || (bar_ && bar_(request)));
}

Future<Answer> Gate::keep_back(IncomingPtr request, Serve serve) {
  request->parked = true;
  waiting_by_lease_.insert(request->client->lease);
  return waiting_.emplace_back(Waiting{std::move(request), std::move(serve)}).answer.future();
}

void Gate::set_bar(Bar bar) {
  bar_ = std::move(bar);
  if (bar_ && !unbarred_) unbarred_.emplace();
  if (!bar_ && unbarred_) std::exchange(unbarred_, std::nullopt)->set_value();
  review();
}

// A request that passes may change the bar. Then all are looked at again, from the first.
void Gate::review() {
  is_review_due_ = true;
  if (std::exchange(is_reviewing_, true)) return;
  while (std::exchange(is_review_due_, false)) {
    waiting_by_lease_.clear();
    for (Waiting& next : std::exchange(waiting_, {})) {
      const LeaseId lease = next.request->client->lease;
      if (must_wait(*next.request, waiting_by_lease_.contains(lease))) {
        waiting_by_lease_.insert(lease);
        waiting_.push_back(std::move(next));
        continue;
      }
      next.request->parked = false;
      try {
        next.serve().on_done([answer = next.answer](const Future<Answer>& done) {
          const Error* const error = done.error();
          error != nullptr ? answer.set_error(*error) : answer.set_value(std::move(*state_of(done)->value));
        });
      } catch (...) {
        next.answer.set_error(Error::current());
      }
    }
  }
  is_reviewing_ = false;
}

}  // namespace tensorhold
