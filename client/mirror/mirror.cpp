#include "tensorhold/mirror.h"

#include <algorithm>

#include "client/admin/inspection.h"
#include "client/mirror/passes.h"
#include "client/state.h"
#include "core/clock.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "protocol/specs/mirror_marks.h"

namespace tensorhold {
namespace {

// Empty if `open` throws an error with that code.
template <class F>
auto unless(Code code, F open) -> std::optional<decltype(open())> try {
  return open();
} catch (const Error& error) {
  if (error.code() != code) throw;
  return std::nullopt;
}

struct Remains {
  bool is_incomplete = false;  // an owner has lost its part
  bool is_mirror = true;       // as far as the other parts tell
};

Remains survey(const Client& client, const std::string& name, Timeout timeout) {
  Holder& holder = *state_of(client)->holder;
  Remains remains;
  std::map<std::string, report::ObjectRows> by_owner;
  PartitionId partition = 0;
  for (const report::ObjectRows& rows :
       gather_reports(holder, report::ObjectDetailsQuery{name}, holder.requester().deadline(timeout))) {
    std::ranges::copy(rows, std::back_inserter(by_owner[holder.map().head_name(partition++)]));
    for (const report::ObjectRow& row : rows) {
      if (row.part) remains.is_mirror &= row.part->details && row.part->details->mirror_lag_seconds;
    }
  }
  remains.is_incomplete =
      std::ranges::count(merge_object_rows(by_owner), "incomplete", &ObjectInfo::state) > 0;
  return remains;
}

Error said_of(std::string_view cluster, const Error& error) {
  Error::Details details = error.details();
  details.message = fmt::format("in the {} cluster: {}", cluster, details.message);
  return Error(std::move(details));
}

}  // namespace

Metadata MirrorPass::metadata(const Handle& source, std::string mark, std::string time) {
  Metadata all = source.spec.metadata;
  all[kMirrorMarkKey] = std::move(mark);
  all[kMirrorTimeKey] = std::move(time);
  all[kMirrorSourceKey] = fmt::format("{:016x} {:016x}", source.holder->map().id(), source.id.generation);
  all.erase(kCursorKey);
  return all;
}

void MirrorPass::require_own(const Handle& source, const Handle& copy, bool fits) const {
  const auto taken = [&](std::string_view how) {
    return conflict("the target has a {} '{}' that {}", copy.spec.noun(), printable(name), how);
  };
  const auto origin = copy.spec.metadata.find(kMirrorSourceKey);
  if (origin == copy.spec.metadata.end()) throw taken("no mirror has made; drop it there first");
  if (!fits) throw taken("no longer has the shape of its source; drop it there first");
  // A cluster's id changes with its addresses, and a generation when the object is made anew.
  if (takes_over || origin->second.starts_with(fmt::format("{:016x}", source.holder->map().id())) ||
      origin->second.ends_with(fmt::format("{:016x}", source.id.generation)))
    return;
  throw taken(
      "is a copy of another cluster's; to replace its contents, stop that mirror, and give take_over or "
      "--take-over");
}

struct Mirror::State {
  Synced run(Timeout timeout) {
    const Duration limit = timeout.value_or(state_of(target)->holder->requester().config().timeout);
    const MirrorPass pass{target, name, limit, fmt::format("{:.3f}", unix_seconds()), takes_over};
    if (const auto table =
            unless(Code::kConflict, [&] { return source.table(name, {.timeout = timeout}); })) {
      return sync_table(pass, *table,
                        unless(Code::kNotFound, [&] { return target.table(name, {.timeout = timeout}); }));
    }
    const ParameterOptions options{.timeout = timeout};
    const std::optional set = unless(Code::kConflict, [&] { return source.parameters(name, options); });
    if (!set)
      throw conflict("'{}' is not a table or a parameter set, so it cannot be mirrored", printable(name));
    return sync_set(pass, *set, unless(Code::kNotFound, [&] { return target.parameters(name, options); }),
                    written);
  }

  const Client source;
  const Client target;
  const std::string name;
  bool takes_over;  // until a pass has worked
  std::string written;
};

Mirror::Mirror(Client source, Client target, std::string name, MirrorOptions options)
    : state_(std::make_shared<State>(
          State{std::move(source), std::move(target), std::move(name), options.take_over})) {
  check_name("a name", state_->name);
}

Synced Mirror::sync(Timeout timeout) {
  const Requester& clock = state_of(state_->target)->holder->requester();
  const Time start = clock.now();
  constexpr int kMostRestarts = 5;  // of owners, each of which breaks a pass off
  for (int restarts = 0;; ++restarts) {
    try {
      Synced synced = state_->run(timeout);
      state_->takes_over = false;
      synced.lag = clock.now() - start;
      return synced;
    } catch (const Error& error) {
      const bool is_broken_off = error.code() == Code::kOwnerLost || error.code() == Code::kExpired;
      if (!is_broken_off || restarts == kMostRestarts) throw;
      if (survey(state_->source, state_->name, timeout).is_incomplete) throw said_of("source", error);
      const Remains remains = survey(state_->target, state_->name, timeout);
      if (remains.is_incomplete && !remains.is_mirror) throw said_of("target", error);
      if (remains.is_incomplete) state_->target.drop(state_->name, timeout);
      // Otherwise the pass has only met a restart, and what it may have written can be written again.
    }
  }
}

}  // namespace tensorhold
