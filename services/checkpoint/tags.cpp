// The checkpoints that clients ask for: taking them, and moving and removing their tags.
#include <algorithm>

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "services/checkpoint/checkpoints.h"

namespace tensorhold {

Future<Answer> Checkpoints::serve(IncomingPtr incoming, const op::Checkpoint& request) {
  using enum op::Checkpoint::Action;
  if (request.action == kFind) {
    const Future<> fetched = peers_->share_tags();  // a new head may not have the last cuts yet
    co_await on(host_->loop, fetched);
  }
  const Future<Answer> answer = request.action == kRestore || request.action == kGoBack
                                    ? restore(incoming, request)
                                : request.action == kCheck ? check_or_mend(incoming, request)
                                                           : serve_in_turn(incoming, request);
  const Future<> over = completion_of(answer);
  co_await on(host_->loop, over);
  peers_->cuts.release(request.cut.hold);
  const bool changes_tags = request.action <= kRemove && !request.tag.empty() && answer.error() == nullptr;
  const Future<> shared = changes_tags ? peers_->share_tags() : ready_future();
  co_await on(host_->loop, shared);
  co_return answer.get();
}

Future<Answer> Checkpoints::check_or_mend(IncomingPtr incoming, const op::Checkpoint& request) {
  const auto is_damaged = [&request](const Entry& entry) {
    return entry.heading.id == request.id && !entry.damage.empty();
  };
  const Future<Answer> checked = serve_in_turn(incoming, request);
  const Future<> over = completion_of(checked);
  co_await on(host_->loop, over);
  if (checked.error() == nullptr || std::ranges::none_of(entries_, is_damaged)) co_return checked.get();
  const Future<> shared = peers_->share_tags();
  co_await on(host_->loop, shared);
  const Future<Answer> again =
      std::ranges::any_of(entries_, is_damaged) ? checked : serve_in_turn(incoming, request);
  co_return co_await on(host_->loop, again);
}

Future<Answer> Checkpoints::serve_in_turn(IncomingPtr incoming, const op::Checkpoint& request) {
  using enum op::Checkpoint::Action;
  if (!enabled()) throw in_memory();
  if ((request.action != kCreate && request.action != kFind) || !request.tag.empty())
    check_name("a tag", request.tag);
  // Under a hold, the lease's earlier requests were waited for before it began.
  const bool is_own = request.cut.hold != 0 || request.action == kFind;
  const Future<> caught_up =
      is_own ? ready_future() : partition_.scheduler().caught_up(incoming->client->lease);
  co_await on(host_->loop, caught_up);
  const Permit permit = queue_.join();
  co_await on(host_->loop, permit.ready());
  const Future<> looked = look_now();
  co_await on(host_->loop, looked);
  incoming->require_wanted(host_->now());

  const auto number = [](const Future<std::uint64_t>& done) { return Answer{done.get()}; };
  const Future<Answer> answer = request.action == kCreate  ? create(request).then(number)
                                : request.action == kCheck ? check(request)
                                : request.action == kFind  ? find(request)
                                                           : remove_tagged(request).then(number);
  const Future<> over = completion_of(answer);
  co_await on(host_->loop, over);
  review();
  if (request.periodic && next_alone_ != kNever) next_alone_ = after(host_->now(), period_alone());
  co_return answer.get();
}

Future<std::uint64_t> Checkpoints::create(const op::Checkpoint& request) {
  const auto has_tag = [](const Entry& entry) { return !entry.heading.tag.empty(); };
  const auto has_this_tag = [&request](const Entry& entry) { return entry.heading.tag == request.tag; };
  const std::size_t limit = std::ranges::any_of(entries_, has_this_tag) ? 2 * kMaxTagged : kMaxTagged;
  if (!request.tag.empty() && std::cmp_greater_equal(std::ranges::count_if(entries_, has_tag), limit)) {
    throw resource_exhausted("{} tagged checkpoints are the limit; remove some", kMaxTagged);
  }
  Heading heading{.id = request.id,
                  .tag = request.tag,
                  .cause = request.periodic ? "periodic" : "request",
                  .names = request.names,
                  .common = request.common};
  for (const std::string& name : heading.names) check_name("a name", name);
  std::ranges::sort(heading.names);
  const auto has_more = [&](const Entry& old) {
    return has_this_tag(old) && !Entry{.heading = heading}.covers(old);
  };
  if (!request.tag.empty() && std::ranges::any_of(entries_, has_more)) {
    throw conflict(
        "the checkpoint '{}' has more objects than these, or others; give another tag, or remove that one "
        "first",
        printable(request.tag));
  }
  if (!request.tag.empty() && std::ranges::any_of(entries_, has_this_tag) &&
      partition_.has_marked(heading.names)) {
    throw conflict(
        "this owner has lost some of what it applied, so the checkpoint '{}' keeps its tag; restore it, "
        "train on, or give another tag",
        printable(request.tag));
  }
  // An owner does not start from some of its objects alone.
  if (!heading.names.empty() && !has_whole()) {
    peers_->cuts.release(request.cut.hold);  // so the caller makes another cut
    const Future<std::uint64_t> whole = take_alone("request");
    co_await on(host_->loop, whole);
  }
  const Future<std::uint64_t> taken = take(std::move(heading), request.cut);
  co_return co_await on(host_->loop, taken);
}

// The new one would remove the last with its tag. To refuse here keeps that one on all the owners.
std::optional<Error> Checkpoints::objection_to(const Heading& written) const {
  for (const Entry& old : entries_) {
    if (written.tag.empty() || old.heading.tag != written.tag) continue;
    const std::vector<std::string> spoilt = spoilt_since(old, written);
    if (spoilt.empty()) continue;
    return conflict(
        "there is now NaN or Inf in {}, and none in the checkpoint '{}', which keeps its tag; restore it, "
        "remove it, or give another tag",
        quoted_list(spoilt), printable(written.tag));
  }
  return std::nullopt;
}

std::uint64_t Checkpoints::number_of(const op::Checkpoint& request) const {
  for (const Entry& entry : entries_) {
    const bool fits = entry.heading.tag == request.tag || request.action == op::Checkpoint::Action::kGoBack;
    if (fits && entry.heading.id == request.id) return entry.number;
  }
  throw not_found("this checkpoint has been removed or replaced meanwhile");
}

Future<std::uint64_t> Checkpoints::remove_tagged(const op::Checkpoint& request) {
  // Of two that were made at once, the later one stays.
  const std::uint64_t first_kept =
      request.action == op::Checkpoint::Action::kSupersede ? number_of(request) : ~std::uint64_t{0};
  return remove_if([tag = request.tag, first_kept](const Entry& entry) {
    return entry.heading.tag == tag && entry.number < first_kept;
  });
}

Future<std::uint64_t> Checkpoints::remove_if(std::function<bool(const Entry&)> is_doomed) {
  std::vector<std::uint64_t> doomed;
  bool leaves_some = false;
  bool leaves_whole = false;
  bool leaves_base = saved_entry_ == 0;  // from which the journal goes on
  for (const Entry& entry : entries_) {
    if (is_doomed(entry)) {
      doomed.push_back(entry.number);
      note_removed(entry.heading.id);
    } else {
      leaves_some |= !entry.is_received;
      leaves_whole |= entry.is_sound_and_whole();
      leaves_base |= entry.is_sound_and_whole() && entry.heading.entry >= saved_entry_;
    }
  }
  // The owner would not start from what is left. The tag goes even if this fails, as it may have filled the
  // disk.
  if (!doomed.empty() && ((leaves_some && !leaves_whole) || !leaves_base)) {
    const Future<> saved = completion_of(take_alone("request"));
    co_await on(host_->loop, saved);
  }
  const Future<> removed = on_disk([doomed](DataDirectory& directory) {
    for (const std::uint64_t number : doomed) directory.remove(number);
  });
  co_await on(host_->loop, removed);
  co_return doomed.size();
}

}  // namespace tensorhold
