#include "client/admin/cut.h"

#include <algorithm>
#include <map>

#include "client/scatter.h"
#include "core/async/coroutine.h"
#include "core/fail.h"

namespace tensorhold {
namespace {

using HoldAction = op::Hold::Action;

// By a client's origin and an object's generation, the highest call that any partition has applied.
using LastPushes = std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t>;

Submission step(op::Hold hold, Time deadline) {
  return {.operation = std::move(hold), .deadline = deadline, .holds_barrier = false};
}

Scatter send_to_all(Holder& holder, const Submission& submission, PartitionId first = 0) {
  Scatter asked;
  for (PartitionId partition = first; partition < holder.map().partitions().size(); ++partition)
    asked.send(holder, partition, Submission(submission));
  return asked;
}

// False if the reply has nothing new.
bool merge(const Response& reply, LastPushes& pushes) {
  const auto& numbers = reply.as<result::Numbers>();
  bool rose = false;
  for (std::size_t i = 0; i + 2 < numbers.size(); i += 3) {
    std::uint64_t& call = pushes[{numbers[i], numbers[i + 1]}];
    rose |= std::exchange(call, std::max(call, numbers[i + 2])) < numbers[i + 2];
  }
  return rose;
}

Future<bool> merge_all(Holder& holder, Scatter asked, LastPushes& pushes) {
  return std::move(asked).gather([&holder, &pushes](const Scatter& answered) {
    answered.check(holder.map());
    bool rose = false;
    for (std::size_t i = 0; i < answered.size(); ++i) rose |= merge(answered.response(i).get(), pushes);
    return rose;
  });
}

Future<> hold_and_level(Holder& holder, std::uint64_t id, bool for_checkpoint, Time deadline) {
  // Partition 0 goes first, or two callers could each hold some partitions and wait for the others.
  const Submission hold = step({HoldAction::kHold, id, {}, for_checkpoint}, deadline);
  const Future<Response> first = holder.router().submit(0, Submission(hold)).response;
  co_await first;
  LastPushes pushes;
  merge(first.get(), pushes);
  const Future<bool> held = merge_all(holder, send_to_all(holder, hold, 1), pushes);
  co_await held;

  // A client's earlier calls go through with its push, and may be news to some partition.
  for (bool is_uneven = true; is_uneven;) {
    op::Hold level{HoldAction::kLevel, id};
    for (const auto& [of, call] : pushes)
      level.pushes.insert(level.pushes.end(), {of.first, of.second, call});
    const Future<bool> rose =
        merge_all(holder, send_to_all(holder, step(std::move(level), deadline)), pushes);
    is_uneven = co_await rose;
  }
}

struct Survey {
  bool has_changed = false;
  std::uint64_t common = 0;  // the newest checkpoint that all have
};

// It waits until every partition answers, so none is held up for an owner that is down.
Future<Survey> survey(Holder& holder, bool for_checkpoint, Time deadline) {
  return send_to_all(holder, step({.for_checkpoint = for_checkpoint}, deadline))
      .gather([](const Scatter& asked) {
        Survey found;
        std::map<std::uint64_t, std::size_t> holders;
        for (std::size_t i = 0; i < asked.size(); ++i) {
          if (const Error* error = asked.response(i).error())
            throw error->at(error->owner(), Outcome::kNotRun);
          const auto& numbers = asked.response(i).get().as<result::Numbers>();
          found.has_changed |= numbers.at(0) != 0;
          for (const std::uint64_t id : std::span(numbers).subspan(1)) {
            if (++holders[id] == asked.size() && found.common == 0) found.common = id;
          }
        }
        return found;
      });
}

void release(Holder& holder, std::uint64_t hold) try {
  if (hold == 0) return;
  const ContextScope uninterrupted({.observed = false});
  send_to_all(holder, step({HoldAction::kRelease, hold}, holder.requester().now() + std::chrono::seconds(1)));
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the client is closed, and the holds lapse
}

Future<std::uint64_t> hold(Holder& holder, bool for_checkpoint, Time deadline) {
  if (holder.map().partitions().size() == 1) co_return 0;
  const std::uint64_t id = holder.requester().fresh_id();
  try {
    const Future<> levelled = hold_and_level(holder, id, for_checkpoint, deadline);
    co_await levelled;
  } catch (const Error& error) {
    release(holder, id);
    throw Error(error.code(), error.what()).at(error.owner(), Outcome::kNotRun);
  }
  co_return id;
}

}  // namespace

Future<std::uint64_t> hold_for_backup(std::shared_ptr<Holder> holder, Time deadline) {
  const Future<Survey> answered = survey(*holder, false, deadline);
  co_await answered;
  const Future<std::uint64_t> held = hold(*holder, false, deadline);
  co_return co_await held;
}

bool is_worth_another_cut(const Error& error) {
  return error.code() == Code::kStale || error.code() == Code::kOwnerLost;
}

Future<Taken> checkpoint_partitions(std::shared_ptr<Holder> holder, op::Checkpoint request, Time deadline) {
  constexpr const char* kAdvice = "the owner goes on with it, and `psctl checkpoint list` shows how it ends";
  for (;; ++request.cut.attempt) {
    request.id = holder->requester().fresh_id();
    request.cut.hold = 0;
    try {
      if (holder->map().partitions().size() > 1) {
        const Future<Survey> answered = survey(*holder, true, deadline);
        const Survey found = co_await answered;
        if (request.periodic && !found.has_changed) co_return Taken();
        request.common = found.common;
      }
      const Future<std::uint64_t> held = hold(*holder, true, deadline);
      request.cut.hold = co_await held;
      const Scatter asked = send_to_all(
          *holder, {.operation = request, .deadline = deadline, .holds_barrier = false, .advice = kAdvice});
      const Future<> finished = asked.finished();
      co_await finished;
      asked.check(holder->map());
      Taken taken{request.id};
      for (std::size_t i = 0; i < asked.size(); ++i)
        taken.bytes += asked.response(i).get().as<result::Number>();
      co_return taken;
    } catch (const Error& error) {
      release(*holder, request.cut.hold);
      if (!is_worth_another_cut(error)) throw;
    }
  }
}

}  // namespace tensorhold
