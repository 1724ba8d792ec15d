#include "transport/session/open_requesters.h"

#include <cstdlib>
#include <mutex>
#include <set>

#include "core/process.h"

namespace tensorhold {
namespace {

// For what is left after the writes: drops, and reads whose results nobody can use.
constexpr Duration kLastGrace = std::chrono::milliseconds(100);

void end_requesters() {
  if (!ThreadState::current().may_wait) return;
  const InterruptScope undisturbed(nullptr);
  finish_all_writes();
  shut_down_all();
}

struct OpenRequesters {
  OpenRequesters() { std::atexit(end_requesters); }

  std::mutex mutex;  // guards `open`
  std::set<Requester*> open;
};

template <class F>
void for_each_open(F visit) {
  auto& all = process_wide<OpenRequesters>();
  const std::lock_guard lock(all.mutex);
  for (Requester* requester : all.open) {
    if (!requester->inherited()) visit(*requester);
  }
}

}  // namespace

void note_open(Requester& requester) {
  auto& all = process_wide<OpenRequesters>();
  const std::lock_guard lock(all.mutex);
  all.open.insert(&requester);
}

void close_requester(Requester& requester) {
  const InterruptScope undisturbed(nullptr);
  requester.writes_barrier().wait_for(kForever);
  requester.shut_down(kLastGrace, Requester::Ending::kImplied);
  auto& all = process_wide<OpenRequesters>();
  const std::lock_guard lock(all.mutex);
  all.open.erase(&requester);
}

void finish_all_writes() {
  std::vector<Future<>> writes;
  for_each_open([&](Requester& requester) { writes.push_back(requester.writes_barrier()); });
  when_all(writes).wait_for(kForever);
}

void shut_down_all() {
  const InterruptScope undisturbed(nullptr);
  for_each_open([](Requester& requester) { requester.shut_down(kLastGrace, Requester::Ending::kImplied); });
}

}  // namespace tensorhold
