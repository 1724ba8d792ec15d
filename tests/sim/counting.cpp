#include "sim/counting.h"

#include <algorithm>
#include <numeric>

#include "client/catalog/named.h"
#include "client/publications/snapshots.h"
#include "client/state.h"
#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/internals.h"

namespace tensorhold::sim {

Tensor filled(float value, Shape shape) {
  return Tensor::of(std::vector<float>(static_cast<std::size_t>(element_count(shape)), value))
      .reshaped(shape);
}

Tensor all_ids() {
  std::vector<std::int64_t> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  return Tensor::of(ids);
}

float level_of(const Tensor& tensor, const char* what) {
  const auto [least, most] = std::ranges::minmax(tensor.values<float>());
  if (least != most) throw Violation(fmt::format("{} is torn: it has both {} and {}", what, least, most));
  return least;
}

void expect_level(const Tensor& tensor, double expected, const char* what) {
  const float level = level_of(tensor, what);
  if (level != expected) throw Violation(fmt::format("{} is {}, and should be {}", what, level, expected));
}

Future<ParameterSet> open_counter(const Client& client, const char* name, const Consistency& consistency) {
  return open_set(state_of(client)->holder, name, Tensors{{"", filled(0, {kSize})}},
                  {.optimizer = Sum(), .consistency = consistency});
}

Future<Table> open_rows(const Client& client) {
  return open_table(state_of(client)->holder, "rows",
                    {.dim = 2, .init = Zeros(), .optimizer = Sum(), .ttl = 1h});
}

namespace {

struct Job {
  std::int64_t workers = 0;
  int steps = 0;
  std::function<Duration()> pause;
  std::shared_ptr<Coverage> coverage;
  int answered = 0;  // steps of all clients
};

// Every operation must succeed, and see all that any client was told before it began.
Future<> count_up(Client client, std::shared_ptr<Job> job) {
  const Future<ParameterSet> opening = open_counter(client, "async");
  const Future<ParameterSet> opening_rounds = open_counter(client, "sync", Sync{job->workers});
  const Future<ParameterSet> opening_bounded = open_counter(client, "bounded", Bounded{1});
  const Future<Table> opening_rows = open_rows(client);
  const Future<ParameterSet> opening_ordered =
      open_set(state_of(client)->holder, "ordered", Tensors{{"", filled(0, {kSize})}},
               {.optimizer = SGD{.lr = 0.5, .momentum = 0.9}});
  const ParameterSet ordered = co_await opening_ordered;
  const ParameterSet counter = co_await opening;
  const ParameterSet rounds = co_await opening_rounds;
  const ParameterSet bounded = co_await opening_bounded;
  const Table rows = co_await opening_rows;
  const Tensors ones = {{"", client.empty({kSize})}};
  std::ranges::fill(ones.at(0).second.mutable_values<float>(), 1);
  const PullOptions in_place{.out = Tensors{{"", client.empty({kSize})}}};
  for (int step = 1; step <= job->steps; ++step) {
    const std::vector<Future<>> pushes = {counter.push_async(ones), bounded.push_async(ones),
                                          rows.push_async(all_ids(), filled(1, {kRows, 2}))};
    const auto own = static_cast<float>(client.name().back() + step);
    const Future<Tensors> stepped = ordered.push_pull_async({{"", filled(own, {kSize})}});
    const Future<Tensors> seen = counter.push_pull_async(ones);
    const Future<Tensors> round = rounds.push_pull_async(ones, in_place);
    const Future<std::int64_t> published =
        client.publish_async(client.name(), {{"", filled(static_cast<float>(step), {kSize})}});
    for (const Future<>& push : pushes) co_await push;
    const Tensors in_order = co_await stepped;
    level_of(in_order.at(0).second, "a set whose steps do not commute");
    const Tensors counted = co_await seen;
    if (level_of(counted.at(0).second, "a pull") < static_cast<float>(2 * step))
      throw Violation("a pull missed its own pushes");
    const Tensors averaged = co_await round;
    expect_level(averaged.at(0).second, step, "the result of a round");
    const std::int64_t version = co_await published;
    if (version != step) throw Violation(fmt::format("publication {} became version {}", step, version));

    const auto asked = start_latest(*state_of(client), client.name(), {}, {});
    const std::optional<Snapshot> latest = co_await asked;
    const Future<Tensors> pulled = latest.value().pull_async();
    const Tensors current = co_await pulled;
    expect_level(current.at(0).second, step, "a publication");

    const auto least = static_cast<float>(++job->answered);
    const Future<Tensors> read = counter.pull_async();
    const Future<Tensor> read_rows = rows.pull_async(all_ids());
    const Tensors total = co_await read;
    const Tensor rows_total = co_await read_rows;
    if (level_of(total.at(0).second, "a pull") < 2 * least ||
        std::ranges::min(rows_total.values<float>()) < least)
      throw Violation("a read is stale");
    job->coverage->succeeded += 9;
    const Promise<> rested;
    state_of(client)->holder->requester().call_after(job->pause(), [rested] { rested.set_value(); });
    const Future<> rest = rested.future();
    co_await rest;
  }
}

}  // namespace

Counting::Counting(World& world, int steps, Duration pause) : world_(world), steps_(steps) {
  const auto job = std::make_shared<Job>(Job{static_cast<std::int64_t>(2 + world.below(2)), steps,
                                             [&world, pause] { return world.up_to(pause); }, coverage_});
  while (std::ssize(programs_) < job->workers)
    programs_.push_back(
        count_up(world.start_client(fmt::format("client-{}", programs_.size())).client(), job));
  for (const Future<>& program : programs_) {
    program.on_done([first = first_failure_](const Future<>& done) {
      if (done.error() != nullptr && !*first) *first = *done.error();
    });
  }
  all_ = when_all(programs_);
}

void Counting::check_totals() {
  world_.run_until([&] { return is_done(); }, 70s);
  if (*first_failure_) throw Violation(fmt::format("a fault showed: {}", (*first_failure_)->what()));
  if (!is_done()) throw Violation("a client hangs");

  const Client reader = world_.start_client("reader").client();
  const auto total = [&](const char* name, const Consistency& consistency) {
    return world_.await(world_.await(open_counter(reader, name, consistency)).pull_async()).at(0).second;
  };
  const auto pushes = static_cast<double>(std::ssize(programs_) * steps_);
  expect_level(total("async", Async()), 2 * pushes, "the total");
  expect_level(total("bounded", Bounded{1}), pushes, "the bounded total");
  expect_level(world_.await(world_.await(open_rows(reader)).pull_async(all_ids())), pushes, "a row");
}

}  // namespace tensorhold::sim
