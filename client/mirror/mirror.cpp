#include "tensorhold/mirror.h"

#include <algorithm>

#include "client/mirror/rounds.h"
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

}  // namespace

Metadata MirrorRound::metadata(const Handle& source, std::string mark, std::string time) {
  Metadata all = source.spec.metadata;
  all[kMirrorMarkKey] = std::move(mark);
  all[kMirrorTimeKey] = std::move(time);
  return all;
}

void MirrorRound::require_own(const Handle& copy, bool fits) const {
  if (copy.spec.is_mirror() && fits) return;
  throw conflict("the target has a {} '{}' that {}; drop it there first", copy.spec.noun(), printable(name),
                 copy.spec.is_mirror() ? "no longer has the shape of its source" : "no mirror has made");
}

struct Mirror::State {
  Synced run(Timeout timeout) {
    const Duration limit = timeout.value_or(state_of(target)->holder->requester().config().timeout);
    const MirrorRound round{target, name, limit, fmt::format("{:.3f}", unix_seconds())};
    if (const auto table =
            unless(Code::kConflict, [&] { return source.table(name, {.timeout = timeout}); })) {
      return sync_table(round, *table,
                        unless(Code::kNotFound, [&] { return target.table(name, {.timeout = timeout}); }));
    }
    const ParameterOptions options{.timeout = timeout};
    const std::optional set = unless(Code::kConflict, [&] { return source.parameters(name, options); });
    if (!set)
      throw conflict("'{}' is not a table or a parameter set, so it cannot be mirrored", printable(name));
    return sync_set(round, *set, unless(Code::kNotFound, [&] { return target.parameters(name, options); }),
                    written);
  }

  // An owner of the target that keeps nothing on disk has restarted.
  bool has_lost_a_part(Timeout timeout) const {
    return std::ranges::any_of(target.objects(timeout), [this](const ObjectInfo& it) {
      return it.name == name && it.state == "incomplete";
    });
  }

  const Client source;
  const Client target;
  const std::string name;
  std::string written;
  bool has_synced = false;  // so the copy is known to be a mirror's
};

Mirror::Mirror(Client source, Client target, std::string name)
    : state_(std::make_shared<State>(State{std::move(source), std::move(target), std::move(name)})) {
  check_name("a name", state_->name);
}

Synced Mirror::sync(Timeout timeout) {
  const Requester& clock = state_of(state_->target)->holder->requester();
  const Time start = clock.now();
  Synced synced;
  try {
    synced = state_->run(timeout);
  } catch (const Error& error) {
    if (error.code() != Code::kOwnerLost || !state_->has_synced || !state_->has_lost_a_part(timeout)) throw;
    state_->target.drop(state_->name, timeout);
    synced = state_->run(timeout);
  }
  state_->has_synced = true;
  synced.lag = clock.now() - start;
  return synced;
}

}  // namespace tensorhold
