#include "client/catalog/named.h"

#include "client/catalog/agreement.h"
#include "client/publications/staging.h"
#include "client/sets/number_check.h"
#include "client/sets/set_state.h"
#include "client/tables/table_state.h"
#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"
#include "protocol/specs/table_spec.h"

namespace tensorhold {
namespace {

// Tidying up must not make a name depend on owners that hold none of it. What is missed shows in `ls`.
constexpr Duration kTidyingTime = std::chrono::seconds(1);

Scatter write_shards(Holder& holder, const op::CreateShard& shard, const Tensors& init, Time deadline) {
  const SetSpec& spec = shard.spec;
  NumberCheck numbers;
  for (std::size_t key = 0; key < init.size(); ++key) {
    const std::string fault = numbers.fault_of(spec.keys[key], init[key].second);
    if (fault.empty()) continue;
    throw invalid_argument("the set '{}' was not created: the initial value of {} {}",
                           printable(shard.set.name), describe_key(init[key].first), fault);
  }
  const std::optional<Future<>> permit = numbers.permit("an initial value");

  std::map<PartitionId, Submission> writes;
  for (const PartitionId partition : partitions_of(shard.set.name, spec, holder.map())) {
    Submission write{shard, deadline};
    if (permit) write.payload.hold(*permit);
    for (const SetSpec::Slice& slice : spec.slices) {
      if (slice.partition != partition) continue;
      write.payload.add(init[slice.key].second, slice.first, slice.count, spec.keys[slice.key].stored());
    }
    write.stage();  // all that can fail, before any is sent
    writes.emplace(partition, std::move(write));
  }
  Scatter sent;
  for (auto& [partition, write] : writes) sent.send(holder, partition, std::move(write));
  return sent;
}

// Under a claim on the name. Gives the incarnations that took the shards.
Future<std::vector<Incarnation>> create(Holder& holder, const op::CreateShard& shard, const Tensors& init,
                                        Time deadline) {
  const ObjectKey& set = shard.set;
  const Future<Shards> listed = list_shards(holder, set.name, deadline);
  const Scatter writes = write_shards(holder, shard, init, deadline);
  const Future<> written = writes.finished();
  co_await written;

  std::vector<Incarnation> incarnations;
  Shards own;
  for (std::size_t i = 0; i < writes.size(); ++i) own.emplace_back(writes.partition(i), set.generation);
  bool may_be_committed = false;
  try {
    co_await listed;
    writes.check(holder.map());
    const auto committed = commit(holder, set, writes, deadline);
    may_be_committed = true;
    incarnations = co_await committed;
  } catch (const Error& error) {
    if (may_be_committed && error.outcome() != Outcome::kNotRun) throw;
    const ContextScope uninterrupted({.observed = CallContext::current().observed});
    tidy(holder, set.name, own);
    throw Error(error.code(),
                fmt::format("the {} was not created: {}", shard.spec.table ? "table" : "set", error.what()))
        .at(error.owner(), Outcome::kNotRun);
  }

  Shards strays = listed.get();
  std::erase_if(strays, [&set](const auto& found) { return found.second == set.generation; });
  const Future<> tidied = tidy(holder, set.name, strays);
  co_await tidied;
  co_return incarnations;
}

Scatter list_everywhere(Holder& holder, const op::ListGenerations& request, Time deadline) {
  const Time now = holder.requester().now();
  Scatter asked;
  for (PartitionId partition = 0; partition < holder.map().partitions().size(); ++partition) {
    asked.send(holder, partition, {request, now + std::min(kTidyingTime, until(deadline, now) / 2)});
  }
  return asked;
}

// The home's word that there is no such object, unless another owner knows that the home has lost it.
Future<Opening> explain_absence(Holder& holder, const std::string& name, const Error& absent, Time deadline) {
  const HistoryId history = holder.router().standing(holder.map().partitions().home_of(name)).history;
  const Scatter asked = list_everywhere(holder, {name, history}, deadline);
  return asked.finished().then([asked, absent](const Future<>&) -> Opening {
    for (std::size_t i = 0; i < asked.size(); ++i) {
      const Error* const error = asked.response(i).error();
      if (error != nullptr && error->code() == Code::kOwnerLost) throw *error;
    }
    throw absent;
  });
}

// Opens what has the name, or creates `wanted` if there are values for its keys. `check` throws if
// what exists will not do.
Future<Opening> open(std::shared_ptr<Holder> holder, std::string name, SetSpec wanted,
                     std::optional<Tensors> init, std::function<void(const SetSpec&)> check, Time deadline) {
  const op::Open request{name, init.has_value(), wanted.table.has_value()};
  for (ObjectKey attempt{name, 0};;) {
    const Future<Response> opening =
        holder->router().submit(holder->map().partitions().home_of(name), {request, deadline}).response;
    std::optional<Future<Opening>> absent;
    try {
      const Response response = co_await opening;
      if (const auto* opened = std::get_if<result::Opened>(&response.result)) {
        check_spec(opened->spec, holder->map());
        check(opened->spec);
        co_return Opening{holder, name, *opened, opened->generation == attempt.generation};
      }
      attempt.generation = response.as<result::Number>();
      if (!init) throw conflict("the owner granted a claim that was not asked for");
      const op::CreateShard shard{attempt, wanted, response.history};
      const auto creation = create(*holder, shard, *init, deadline);
      co_await creation;
      const result::Opened made{attempt.generation, wanted, creation.get()};
      co_return Opening{holder, name, made, true};
    } catch (const Error& error) {
      if (error.code() == Code::kNotFound && !init) absent = explain_absence(*holder, name, error, deadline);
      // Our claim or lease lapsed. Asking again finds out who has won, even if it was we.
      if (error.code() != Code::kExpired && !absent) throw;
    }
    if (absent) co_return co_await *absent;
  }
}

template <class Handle>
Handle handle(const Future<Opening>& opening) {
  return Handle(std::make_shared<typename Handle::State>(opening.get()));
}

}  // namespace

Future<Shards> list_shards(Holder& holder, const std::string& name, Time deadline) {
  const Scatter asked = list_everywhere(holder, {name}, deadline);
  return asked.finished().then([asked](const Future<>&) {
    Shards shards;
    for (std::size_t i = 0; i < asked.size(); ++i) {
      if (asked.response(i).error() != nullptr) continue;
      for (const std::uint64_t generation : asked.response(i).get().as<result::Numbers>()) {
        shards.emplace_back(asked.partition(i), generation);
      }
    }
    return shards;
  });
}

// Also for a caller that has run out of time.
Future<> tidy(Holder& holder, const std::string& name, const Shards& shards) {
  Scatter asked;
  try {
    for (const auto& [partition, generation] : shards) {
      asked.send(holder, partition,
                 {op::Remove{{name, generation}}, holder.requester().now() + kTidyingTime});
    }
  } catch (const Error&) {
    return ready_future();  // closed or interrupted
  }
  return asked.finished();
}

Future<std::vector<Incarnation>> commit(Holder& holder, const ObjectKey& set, const Scatter& written,
                                        Time deadline) {
  std::vector<Incarnation> takers(holder.map().partitions().size());
  for (std::size_t i = 0; i < written.size(); ++i) {
    const Response& response = written.response(i).get();
    takers[written.partition(i)] = history_of(response);
  }
  return holder.router()
      .submit(holder.map().partitions().home_of(set.name), {op::Commit{set, takers}, deadline})
      .response.then([takers](const Future<Response>& done) {
        done.get();
        return takers;
      });
}

Future<ParameterSet> open_set(const std::shared_ptr<Holder>& holder, const std::string& name,
                              std::optional<Tensors> init, const ParameterOptions& options) {
  check_name("a parameter set's name", name);
  const Time deadline = holder->requester().deadline(options.timeout);
  SetSpec wanted = init ? plan_set(name, *init, options, holder->map()) : SetSpec();
  auto check = [name, options, keys = wanted.keys](const SetSpec& existing) {
    check_agreement(name, existing, options, keys);
  };
  return open(holder, name, std::move(wanted), std::move(init), std::move(check), deadline)
      .then(handle<ParameterSet>);
}

Future<Table> open_table(const std::shared_ptr<Holder>& holder, const std::string& name,
                         const TableOptions& options) {
  check_name("a table's name", name);
  const Time deadline = holder->requester().deadline(options.timeout);
  const auto no_values = options.dim && options.init ? std::optional(Tensors()) : std::nullopt;
  const auto check = [name, options](const SetSpec& existing) { check_agreement(name, existing, options); };
  return open(holder, name, plan_table(name, options, holder->map()), no_values, check, deadline)
      .then(handle<Table>);
}

Future<> drop_name(std::shared_ptr<Holder> holder, std::string name, Timeout timeout) {
  check_name("a name", name);
  const Time deadline = holder->requester().deadline(timeout);
  const PartitionId home = holder->map().partitions().home_of(name);
  const Future<Shards> listed = list_shards(*holder, name, deadline);
  const Shards found = co_await listed;

  const Future<Response> unnamed = holder->router().submit(home, {op::Unname{name}, deadline}).response;
  const op::TidyVersions sweep{name, op::TidyVersions::Action::kSweepOrphans};
  Scatter removals;
  std::optional<Error> unknown;
  try {
    const Response response = co_await unnamed;
    if (std::holds_alternative<result::Number>(response.result))
      removals = tidy_everywhere(*holder, sweep, deadline);
    if (const auto* opened = std::get_if<result::Opened>(&response.result)) {
      check_spec(opened->spec, holder->map());
      for (const PartitionId partition : partitions_of(name, opened->spec, holder->map())) {
        removals.send(*holder, partition, {op::Remove{{name, opened->generation}}, deadline});
      }
    }
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
    if (found.empty()) unknown = error;
  }
  // It may be a publication that its home has lost.
  if (unknown) removals = tidy_everywhere(*holder, sweep, deadline);
  const Future<> removed = removals.finished();
  const Future<> tidied = tidy(*holder, name, found);
  co_await removed;
  co_await tidied;
  if (!unknown) co_return removals.check(holder->map());
  for (std::size_t i = 0; i < removals.size(); ++i) {
    if (removals.response(i).error() == nullptr && removals.response(i).get().as<result::Number>() > 0)
      co_return;
  }
  throw *unknown;
}

}  // namespace tensorhold
