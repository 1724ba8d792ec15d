#include "transport/session/read_order.h"

#include <algorithm>
#include <utility>

namespace tensorhold {
namespace {

constexpr Duration kPatienceWithWorkers = std::chrono::seconds(1);

}  // namespace

void ReadOrder::on_enqueued(Pending& pending, const RequestQueue& requests) {
  while (!reads_.empty() && reads_.front().open && reads_.front().open->over.done()) reads_.pop_front();
  const std::string_view object = pending.handling.subject;
  OpenRead* const open = pending.open_read.get();
  if (may_be_held(pending)) pending.free_id = pending.request().call - kRoomForRepeats;
  if (open == nullptr || !open->is_repeated) {
    if (!pending.reads || pending.awaited) return;
    reads_.push_back({pending.request().id, std::string(object), pending.open_read});
    if (open != nullptr) ++open->patient_sessions;
    return;
  }
  on_rewound(pending);
  const auto first = std::ranges::find(reads_, pending.open_read, &Read::open);
  if (first == reads_.end() || open->has_given_way) return;
  const std::vector<Pending*> held = requests.select([&](const Pending& other) {
    return other.request().id > first->id && may_be_held(other) && other.handling.subject == object;
  });
  if (!held.empty() && held.front()->free_id < held.front()->request().call)
    pending.request().id = held.front()->free_id++;
}

void ReadOrder::on_rewound(const Pending& pending) {
  if (pending.open_read && pending.open_read->has_given_way) pending.open_read->is_overtaken = true;
}

void ReadOrder::on_finished(const Pending& pending) {
  if (!pending.reads || pending.open_read) return;
  const auto read = std::ranges::lower_bound(reads_, pending.request().id, {}, &Read::id);
  if (read != reads_.end() && read->id == pending.request().id) reads_.erase(read);
}

void ReadOrder::on_granted(bool keeps_state) {
  keeps_state_ = keeps_state;
  held_since_.reset();
}

void ReadOrder::on_heard(Time now) {
  if (!held_since_ || now < *held_since_ + kPatienceWithWorkers) return;
  for (Read& read : reads_) {
    if (read.id < held_ && read.is_awaited && read.open->may_wait &&
        !std::exchange(read.has_lost_patience, true))
      read.open->has_given_way = --read.open->patient_sessions == 0;
  }
}

bool ReadOrder::holds(const Pending& pending, Time now, SessionEffects& out) {
  if (reads_.empty() || !may_be_held(pending)) return false;
  const RequestId id = pending.request().id;
  const std::string_view object = pending.handling.subject;
  bool is_held = false;
  for (auto read = reads_.begin(); !is_held && read != reads_.end() && read->id < id; ++read) {
    is_held = read->open ? read->object == object && !read->open->over.done() && !read->open->has_given_way
                         : keeps_state_ && (read->object == object || read->object.empty() || object.empty());
    if (is_held && read->open && !std::exchange(read->is_awaited, true)) out.awaited = read->open->over;
  }
  if (std::exchange(held_, id) != id || !is_held) held_since_.reset();
  if (is_held && !held_since_) held_since_ = now;
  return is_held;
}

}  // namespace tensorhold
