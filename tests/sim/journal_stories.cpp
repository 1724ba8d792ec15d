#include <algorithm>
#include <set>

#include "client/admin/cut.h"
#include "client/catalog/named.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "sim/stories.h"
#include "sim/world.h"

namespace tensorhold::sim {
namespace {

// Two owners. The set "w" and the table "rows" lie on both, and the set "small" on one.
struct Stage {
  explicit Stage(JournalMode journal = JournalMode::kWrite)
      : net({.lease_ttl = 2s,
             .durable = true,
             .journal = journal,
             .min_shard_bytes = 64,
             .shares_memory = false,
             .page_bytes = 64}) {}

  static Tensors all(float value, std::size_t size = 40) {
    return {{"", Tensor::of(std::vector<float>(size, value))}};
  }
  static Tensor ids() {
    return Tensor::of<std::int64_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
  }
  static Tensor ones() { return Tensor::of(std::vector<float>(16, 1)).reshaped({16, 1}); }

  static float level_of(const Tensor& tensor) {
    const auto [least, most] = std::ranges::minmax(tensor.values<float>());
    require(least == most, "the owners differ");
    return least;
  }
  float level(const ParameterSet& of) { return level_of(net.await(of.pull_async()).at(0).second); }

  std::shared_ptr<Holder> holder() const { return state_of(alice.client())->holder; }
  MemberIndex home_of(const char* name) const { return holder()->map().partitions().home_of(name); }
  void silence(const Process& from, const Process& to) {
    net.tap = [&from, &to](const Process& sender, const Process& receiver, const Message&) {
      return &sender != &from || &receiver != &to;
    };
  }
  void restart(MemberIndex owner, World::Power power = World::Power::kKept) {
    net.owner(owner).crash();
    net.tap = nullptr;
    net.restart_owner(owner, power);
  }

  // Of the table, in each owner's newest checkpoint.
  std::set<float> saved_rows() {
    std::set<float> values;
    for (MemberIndex owner = 0; owner < 2; ++owner) {
      const std::uint64_t newest = checkpoint_numbers_in(net.disk(owner), "/data/checkpoints").back();
      const Folder folder(net.disk(owner), "/data/checkpoints/" + name_of_checkpoint(newest));
      named = folder.manifest().heading.uneven.empty() ? named : folder.manifest().heading.uneven;
      for (const auto& [record, pages] : folder.manifest().objects) {
        for (const PageFile& file : record.spec.table ? pages : std::vector<PageFile>()) {
          const Tensor rows = RowPage::from(folder.read(file)).weights.value();
          values.insert(rows.values<float>().begin(), rows.values<float>().end());
        }
      }
    }
    return values;
  }

  World net;
  Process& alice = net.start_client("alice");
  const ParameterSet set = net.await(open_set(holder(), "w", all(0), {Sum()}));
  const ParameterSet small = net.await(open_set(holder(), "small", all(0, 4), {Sum()}));
  const Table rows = net.await(open_table(holder(), "rows", {.dim = 1, .init = Zeros(), .optimizer = Sum()}));
  const MemberIndex home = home_of("w");
  const MemberIndex other = 1 - home;
  std::vector<std::string> named;
};

void a_reply_is_lost() {
  Stage at;
  const MemberIndex owner = at.home_of("small");
  at.silence(at.net.owner(owner), at.alice);
  const Future<> push = at.small.push_async(Stage::all(1, 4));
  at.net.run_for(100ms);
  at.restart(owner);
  at.net.await(push);
  require(at.level(at.small) == 1, "a push ran twice");
}

void the_last_copy_loses_power() {
  Stage at;
  at.net.run_for(2s);
  const MemberIndex owner = at.home_of("small");
  at.net.await(at.small.push_async(Stage::all(1, 4)));
  at.restart(owner, World::Power::kCut);
  const auto later = state_of(at.net.start_client("a later job").client())->holder;
  const Future<Tensors> pull =
      open_set(later, "small", Stage::all(0, 4), {Sum()}).then([](const auto& opened) {
        return opened.get().pull_async();
      });
  at.net.await(completion_of(pull));
  require(pull.error() != nullptr && pull.error()->code() == Code::kRolledBack,
          "an unsynced journal was trusted");
}

void a_deadline_passes_during_a_resend() {
  Stage at;
  const MemberIndex owner = at.home_of("small");
  at.silence(at.net.owner(owner), at.alice);
  const Future<> push = at.small.push_async(Stage::all(1, 4), 3s);
  at.net.run_for(100ms);
  at.restart(owner);
  at.net.tap = [](const Process&, const Process&, const Message& message) {
    return !std::holds_alternative<Welcome>(message);
  };
  at.net.await(completion_of(push));
  require(push.error() != nullptr && push.error()->outcome() == Outcome::kUnknown,
          "a push that ran is said not to have");
}

void a_client_sleeps_past_its_session() {
  Stage at;
  const MemberIndex owner = at.home_of("small");
  at.silence(at.net.owner(owner), at.alice);
  const Future<> push = at.small.push_async(Stage::all(1, 4));
  at.net.run_for(100ms);
  at.alice.pause();
  at.restart(owner);
  at.net.run_for(10s);
  at.alice.resume();
  at.net.await(completion_of(push));
  require(at.level(at.small) == 1, "a push ran twice");
  require(push.error() != nullptr && push.error()->outcome() == Outcome::kUnknown,
          "a forgotten push has an outcome");
}

void a_row_is_kept_alive_by_pulls() {
  Stage at;
  const Table aging = at.net.await(
      open_table(at.holder(), "aging", {.dim = 1, .init = Zeros(), .optimizer = Sum(), .ttl = 3s}));
  at.net.await(aging.push_async(Stage::ids(), Stage::ones()));
  for (int pull = 0; pull < 2; ++pull) {
    at.net.run_for(1200ms);
    at.net.await(aging.pull_async(Stage::ids()));
  }
  at.restart(0);
  at.net.run_for(2s);
  require(Stage::level_of(at.net.await(aging.pull_async(Stage::ids()))) == 1, "a row in use has expired");
}

void a_commit_meets_its_deadline() {
  Stage at;
  at.net.await(at.set.push_async(Stage::all(1)));
  at.silence(at.net.owner(at.home), at.net.owner(at.other));
  at.net.await(completion_of(at.set.push_async(Stage::all(1), 300ms)));
  at.net.run_for(300ms);
  at.net.tap = nullptr;
  const Future<Tensors> pull = at.set.pull_async();
  at.net.await(completion_of(pull));
  require(pull.error() == nullptr && at.level(at.set) == 2,
          "a shard has dropped a push that the home had decided");
}

void a_client_dies_between_its_parts() {
  Stage at;
  at.silence(at.alice, at.net.owner(at.home));
  at.set.push_async(Stage::all(1));
  at.net.run_for(100ms);
  at.alice.crash();
  at.net.run_for(3s);
  const auto& shards = at.net.owner(at.other).shards();
  require(shards.find({"w", at.set.generation()})->order->staged.empty(),
          "a dead client's part is still staged");
  const auto later = state_of(at.net.start_client("bob").client())->holder;
  require(at.level(at.net.await(open_set(later, "w", Stage::all(0), {Sum()}))) == 0, "half a push ran");
}

void the_home_dies_after_deciding() {
  Stage at(JournalMode::kSync);
  for (int attempt = 1; attempt <= 8; ++attempt) {
    const Future<> push = at.set.push_async(Stage::all(1));
    const ShardPtr shard = at.net.owner(at.other).shards().find({"w", at.set.generation()});
    at.net.run_until([&] { return std::cmp_equal(shard->set->version(), attempt); });
    at.restart(at.home, World::Power::kCut);
    at.net.await(completion_of(push));
    const Future<Tensors> pull = at.set.pull_async();
    at.net.await(completion_of(pull));
    require(
        push.error() == nullptr && pull.error() == nullptr && at.level(at.set) == static_cast<float>(attempt),
        "a shard has followed a decision that the home lost");
  }
}

void a_push_crosses_the_cut() {
  Stage at;
  at.net.await(at.rows.push_async(Stage::ids(), Stage::ones()));
  at.net.hold(at.alice, at.net.owner(1));
  at.rows.push_async(Stage::ids(), Stage::ones());
  at.net.run_for(50ms);
  const Future<Taken> taken =
      checkpoint_partitions(state_of(at.net.start_client("admin").client())->holder, {}, kNever);
  at.net.run_for(300ms);
  at.net.release(at.alice, at.net.owner(1));
  at.net.await(taken);
  require(at.saved_rows() == std::set<float>{2}, "a cut has a push on one owner only");
}

void a_push_never_reaches_the_cut() {
  Stage at;
  at.net.await(at.rows.push_async(Stage::ids(), Stage::ones()));
  at.silence(at.alice, at.net.owner(1));
  at.rows.push_async(Stage::ids(), Stage::ones());
  at.net.run_for(50ms);
  at.net.await(checkpoint_partitions(state_of(at.net.start_client("admin").client())->holder, {}, kNever));
  require(at.saved_rows().size() == 2 && at.named == std::vector<std::string>{"alice"},
          "an uneven cut names nobody");
}

void a_close_crosses_the_cut() {
  Stage at;
  at.net.await(at.rows.push_async(Stage::ids(), Stage::ones()));
  at.net.hold(at.alice, at.net.owner(1));
  at.holder()->requester().close();
  at.net.run_for(50ms);
  at.net.await(checkpoint_partitions(state_of(at.net.start_client("admin").client())->holder, {}, kNever));
  require(at.saved_rows() == std::set<float>{1} && at.named.empty(), "an even cut names a client");
}

void pushes_go_on_behind_the_cut() {
  Stage at;
  at.net.await(at.rows.push_async(Stage::ids(), Stage::ones()));
  const Future<Taken> taken = checkpoint_partitions(at.holder(), {}, kNever);
  while (!taken.done()) at.net.await(at.rows.push_async(Stage::ids(), Stage::ones()));
  require(at.saved_rows().size() == 1, "a row was saved after the cut");
}

void the_disk_fills() {
  Stage at;
  at.net.await(at.set.push_async(Stage::all(1)));
  for (const MemberIndex owner : {at.home, at.other}) {
    at.net.disk(owner).full = true;
    const Future<> push = at.set.push_async(Stage::all(100));
    at.net.await(completion_of(push));
    require(push.error() != nullptr && push.error()->code() == Code::kResourceExhausted &&
                push.error()->outcome() == Outcome::kNotRun,
            "a full disk does not refuse a push");
    require(at.level(at.set) == 1, "a refused push ran");
    at.net.disk(owner).full = false;
  }
  at.net.await(at.set.push_async(Stage::all(1)));
  at.restart(0);
  at.restart(1);
  require(at.level(at.set) == 2, "a journal has not got over a full disk");
}

}  // namespace

const Stories& journal_stories() {
  static const Stories kStories = {{"a_reply_is_lost", a_reply_is_lost},
                                   {"the_last_copy_loses_power", the_last_copy_loses_power},
                                   {"a_deadline_passes_during_a_resend", a_deadline_passes_during_a_resend},
                                   {"a_client_sleeps_past_its_session", a_client_sleeps_past_its_session},
                                   {"a_row_is_kept_alive_by_pulls", a_row_is_kept_alive_by_pulls},
                                   {"a_commit_meets_its_deadline", a_commit_meets_its_deadline},
                                   {"a_client_dies_between_its_parts", a_client_dies_between_its_parts},
                                   {"the_home_dies_after_deciding", the_home_dies_after_deciding},
                                   {"a_push_crosses_the_cut", a_push_crosses_the_cut},
                                   {"a_push_never_reaches_the_cut", a_push_never_reaches_the_cut},
                                   {"a_close_crosses_the_cut", a_close_crosses_the_cut},
                                   {"pushes_go_on_behind_the_cut", pushes_go_on_behind_the_cut},
                                   {"the_disk_fills", the_disk_fills}};
  return kStories;
}

}  // namespace tensorhold::sim
