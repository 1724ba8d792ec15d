#include "services/owner/shutdown.h"

namespace tensorhold {
namespace {

// What is still at work by then ends with its outcome unknown.
constexpr Duration kLongestWaitForQuiet = std::chrono::seconds(10);

}  // namespace

Future<> Shutdown::drain() {
  draining_ = true;
  if (has_successor_) copies_.halt();
  if (!drained_) drained_.emplace();
  return drained_->future();
}

Future<> Shutdown::stop(Task say_goodbye) {
  if (!has_successor_) co_return;
  quiet_by_ = host_->now() + kLongestWaitForQuiet;
  const Future<> quiet = quiet_.emplace().future();
  co_await quiet;  // goes on within the tick that finds the owner quiet
  say_goodbye();
  std::vector<Future<>> saved;
  for (Copy* copy : copies_.all()) saved.push_back(copy->checkpoints().stop());
  const Future<> over = when_all(saved);
  co_await on(host_->loop, over);
  for (const Future<>& each : saved) {
    const Error* const error = each.error();
    if (error != nullptr && error->code() != Code::kClosed)
      throw *error;  // else its chain has dropped that copy
  }
}

// Once one request of a lease is deferred, all its later ones are, since they may depend on it. The owner's
// own client ends with the owner, and so can send nothing again.
bool Shutdown::defers(const IncomingRequest& incoming) const {
  return draining_ && has_successor_ && incoming.client->origin != own_origin_ &&
         (refuses(incoming) || responder_.has_deferred(incoming.client->lease));
}

void Shutdown::on_tick(Time now) {
  if (quiet_ && (now >= quiet_by_ || !responder_.is_state_in_use()))
    std::exchange(quiet_, std::nullopt)->set_value();
  if (drained_ && responder_.all_delivered()) std::exchange(drained_, std::nullopt)->set_value();
}

}  // namespace tensorhold
