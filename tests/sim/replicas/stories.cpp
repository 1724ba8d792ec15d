// The races of chains, each played out once. The auditor tells most of the endings.
#include "sim/stories.h"
#include "client/catalog/named.h"
#include "client/state.h"
#include "core/internals.h"
#include "protocol/codec/body.h"
#include "sim/counting.h"
#include "sim/replicas/cluster.h"

namespace tensorhold::sim {
namespace {

// One partition with two copies. With `has_spare` there is one so far, and ps-1 is still to join.
struct Scene {
  explicit Scene(bool has_spare = false) : net(config(has_spare)) {}

  static World::Config config(bool has_spare) {
    World::Config two = Cluster::of(2, 2);
    two.spares = has_spare ? 1 : 0;
    return two;
  }

  Future<> push() const { return counter.push_async({{"", filled(1, {kSize})}}); }
  float level() { return level_of(net.await(counter.pull_async()).at(0).second, "a pull"); }

  // Heartbeats still get through.
  void drop_parcels(const Process& from, const Process& to) {
    net.tap = [&from, &to](const Process& sender, const Process& receiver, const Message& message) {
      return &sender != &from || &receiver != &to || !std::holds_alternative<Data>(message);
    };
  }

  void delay_swaps_of(const Process& owner) {
    net.store().delays_swap_of = [name = owner.name()](const std::string& caller) { return caller == name; };
  }
  void await_late_swap() {
    require(net.run_until([this] { return !net.store().late.empty(); }), "no swap was tried");
  }

  void ask_for_handover() {
    net.store().edit([](Layout& layout) { std::ranges::reverse(layout.chains[0].wanted); });
  }

  // Mends the network and the store, and expects all pushes to have counted once.
  void end(float pushes) {
    net.tap = nullptr;
    net.heal();
    net.run_for(1s);
    net.await_in_place();
    net.compare();
    const float found = level();
    require(found <= pushes, "a push ran twice");
    require(found == pushes, "a push is lost");
  }

  Cluster net;
  Process& alice = net.start_client("alice");
  ParameterSet counter = net.await(open_counter(alice.client(), "counter"));
  Process& head = net.owner_at(0);
};

std::optional<op::Relay::Kind> relay_in(const Message& message) {
  const auto* data = std::get_if<Data>(&message);
  const auto* request = data != nullptr ? std::get_if<Request>(&data->packet->body) : nullptr;
  const Operation operation = request != nullptr ? decode_operation(request->body).operation : Operation();
  const auto* relay = std::get_if<op::Relay>(&operation);
  return relay != nullptr ? std::optional(relay->kind) : std::nullopt;
}

void the_head_dies_after_replying() {
  Scene scene;
  scene.drop_parcels(scene.head, scene.net.owner_at(1));
  const Future<> pushed = scene.push();
  scene.net.run_for(200ms);
  scene.head.crash();
  scene.net.await(pushed);
  scene.end(1);
}

// The old head can still reach its follower and Alice, and hears nothing of the new map.
void a_paused_head_wakes() {
  Scene scene;
  Cluster& net = scene.net;
  const Process& follower = net.owner_at(1);
  const ParameterSet bobs = net.await(open_counter(net.start_client("bob").client(), "counter"));
  scene.level();  // the first read makes an entry, which would hold it back with no fence at all
  net.run_for(1s);
  net.store().cut_off.insert(scene.head.name());
  net.tap = [](const Process&, const Process&, const Message& message) {
    return !std::holds_alternative<Heartbeat>(message);
  };
  net.severed.emplace("alice", follower.name());
  net.severed.emplace("bob", scene.head.name());
  scene.head.pause();
  net.await(bobs.push_async({{"", filled(1, {kSize})}}));
  scene.head.resume();
  const Future<Tensors> read = scene.counter.pull_async();
  net.run_for(1s);
  scene.end(1);
  require(level_of(read.get().at(0).second, "a pull") == 1, "a read is stale");
}

void two_copies_suspect_each_other() {
  Scene scene;
  Cluster& net = scene.net;
  net.store().cut_off = {"ps-0", "ps-1"};
  net.severed = {{"ps-0", "ps-1"}, {"ps-1", "ps-0"}};
  net.run_for(1s);
  net.store().cut_off.clear();
  net.run_for(300ms);
  require(net.heads_of(0) == 1, "there are two heads");
  net.await(scene.push());
  scene.end(1);
}

// The tail has proposed its newcomer, and then loses sight of it.
void a_swap_lands_late() {
  Scene scene(true);
  Cluster& net = scene.net;
  scene.delay_swaps_of(scene.head);
  net.restart_owner(1);
  scene.await_late_swap();
  net.owner(1).pause();
  const Future<> pushed = scene.push();
  net.run_for(2s);
  net.store().land_first();
  net.run_for(100ms);
  require(net.chain().copies.size() == 2, "the swap has not landed");
  scene.end(1);
}

// A push is confirmed just before the tail begins to wait, and does not get through.
void a_newcomer_is_behind() {
  Scene scene(true);
  Cluster& net = scene.net;
  bool has_sent_tags = false;
  net.restart_owner(1);
  net.tap = [&](const Process& from, const Process& to, const Message& message) {
    if (&from != &scene.head || &to != &net.owner(1) || !std::holds_alternative<Data>(message)) return true;
    return !std::exchange(has_sent_tags, has_sent_tags || relay_in(message) == op::Relay::Kind::kTags);
  };
  net.run_until([&] { return has_sent_tags; });
  net.hold(net.owner(1), scene.head);
  net.await(scene.push());
  net.release(net.owner(1), scene.head);
  net.run_for(300ms);
  scene.end(1);
}

void a_newcomer_restarts_alone() {
  Scene scene(true);
  Cluster& net = scene.net;
  net.await(scene.push());
  net.restart_owner(1);
  net.run_until([&] { return net.chain().copies.size() == 2; });
  scene.head.crash();
  net.owner(1).crash();
  net.restart_owner(1, World::Power::kKept);
  require(net.run_until([&] { return net.heads_of(0) == 1; }, 5s), "a listed copy's disk lacks its state");
  scene.end(1);
}

void a_handover_is_busy() {
  Scene scene;
  scene.drop_parcels(scene.head, scene.net.owner_at(1));
  const Future<> pushed = scene.push();
  scene.net.run_for(10ms);
  scene.ask_for_handover();
  scene.net.run_for(1500ms);
  scene.end(1);
  require(&scene.net.owner_at(0) != &scene.head, "the head has not changed");
}

void a_handover_lands_late() {
  Scene scene;
  scene.delay_swaps_of(scene.head);
  scene.ask_for_handover();
  scene.await_late_swap();
  const Future<> pushed = scene.push();
  scene.net.run_for(300ms);
  scene.net.store().land_first();
  scene.net.run_for(1500ms);
  require(scene.net.heads_of(0) == 1, "there are two heads");
  scene.end(1);
}

// Too quickly to be missed.
void a_head_restarts_quickly() {
  Scene scene;
  Cluster& net = scene.net;
  const Listing follower = net.chain().copies.at(1);
  net.await(scene.push());
  net.store().cut_off.insert(net.owner_at(1).name());
  const MemberIndex index = net.index_at(0);
  scene.head.crash();
  net.restart_owner(index, World::Power::kKept);
  net.run_for(1s);
  require(net.chain().find(follower.owner) != nullptr && *net.chain().find(follower.owner) == follower,
          "a running copy was deleted");
  net.store().cut_off.clear();
  const Future<> pushed = scene.push();
  require(net.run_until([&] { return pushed.done(); }, 2s), "the restart went unnoticed");
  scene.end(2);
}

void a_reply_is_lost_across_a_move() {
  Scene scene(true);
  Cluster& net = scene.net;
  net.severed.emplace(scene.head.name(), "alice");
  const Future<> pushed = scene.push();
  net.run_for(10ms);
  net.restart_owner(1);
  net.await_in_place();
  scene.head.crash();
  net.severed.clear();
  net.restart_owner(0);
  net.await(pushed);
  scene.end(1);
}

void pushes_cross_a_catch_up() {
  Scene scene(true);
  Cluster& net = scene.net;
  const Table rows = net.await(open_rows(scene.alice.client()));
  int pushes = 1;
  net.await(rows.push_async(all_ids(), filled(1, {kRows, 2})));
  net.restart_owner(1);
  for (; net.chain().copies.size() < 2; ++pushes)
    net.await(rows.push_async(all_ids(), filled(1, {kRows, 2})));
  net.run_for(1100ms);  // in which Alice hears of the new owner
  net.compare();
  scene.head.crash();
  expect_level(net.await(rows.pull_async(all_ids())), pushes, "a row");
}

// The pulls have run, and their replies are lost with the head.
void pulls_go_again() {
  Scene scene;
  Cluster& net = scene.net;
  const Table rare = net.await(open_table(state_of(scene.alice.client())->holder, "rare",
                                          {.dim = 1, .init = Zeros(), .optimizer = Sum(), .admit_after = 2}));
  net.severed.emplace(scene.head.name(), "alice");
  const Future<Tensor> rows = rare.pull_async(all_ids());
  const Future<Tensors> read = scene.counter.pull_async();
  const Future<> pushed = scene.push();
  net.run_for(10ms);
  scene.head.crash();
  require(level_of(net.await(read).at(0).second, "a pull") == 0,
          "a pull has seen a later push of its client");
  net.await(rows);
  net.await(pushed);
  for (const auto& [key, shard] : net.owner_at(0).shards().entries())
    require(!shard->table || shard->table->status().stats.rows == 0, "a pull has counted twice");
}

// A few calls of one client on a set, each of which must see the pushes before it and no others. The head of
// partition 0 dies after `delay`, and none of its replies has arrived by then.
void expect_own_order(int partitions, const Consistency& consistency, Duration delay) {
  Cluster net(Cluster::of(3, 2, partitions));
  const ParameterSet counter =
      net.await(open_counter(net.start_client("alice").client(), "counter", consistency));
  const Tensors ones = {{"", filled(1, {kSize})}};
  net.run_for(2s);
  Process& head = net.owner_at(0);
  net.severed.emplace(head.name(), "alice");
  const std::vector<Future<Tensors>> reads = {counter.pull_async(), counter.push_pull_async(ones),
                                              counter.push_pull_async(ones), counter.pull_async()};
  const Future<> last = counter.push_async(ones);
  net.run_for(delay);
  head.crash();
  net.await(last);
  for (std::size_t i = 0; i < reads.size(); ++i) {
    require(level_of(net.await(reads[i]).at(0).second, "a pull") ==
                static_cast<float>(std::min<std::size_t>(i, 2)),
            "a pull has seen a later push of its client");
  }
}

void pulls_keep_their_place() {
  for (const int partitions : {1, 3}) {
    for (const Duration delay : {200us, 500us, 10'000us, 3'000'000us}) {
      expect_own_order(partitions, Async(), delay);
      expect_own_order(partitions, Bounded{1}, delay);
    }
  }
}

// Alice's pull waits for Bob, and so lets her next push by. Its reply is lost with the head.
void a_pull_that_gave_way_goes_again() {
  for (const int partitions : {1, 3}) {
    Cluster net(Cluster::of(3, 2, partitions));
    const Client alice = net.start_client("alice").client();
    const ParameterSet ahead = net.await(open_counter(alice, "counter", Bounded{0}));
    const ParameterSet behind =
        net.await(open_counter(net.start_client("bob").client(), "counter", Bounded{0}));
    const Tensors ones = {{"", filled(1, {kSize})}};
    net.await(behind.push_async(ones));
    net.await(ahead.push_async(ones));
    const Future<Tensors> read = ahead.push_pull_async(ones);
    const Future<> later = ahead.push_async(ones);
    net.await(open_counter(alice, "other"));
    require(!read.done(), "the pull has not waited");
    Process& head = net.owner_at(0);
    net.severed.emplace(head.name(), "alice");
    net.await(behind.push_async(ones));
    net.run_for(100ms);
    head.crash();
    net.await(behind.push_async(ones));
    net.await(later);
    net.await(completion_of(read));
    require(read.error() != nullptr && read.error()->code() == Code::kUnavailable &&
                read.error()->outcome() == Outcome::kRan,
            "a pull has seen a later push of its client");
  }
}

void a_stop_follows_a_death() {
  Scene scene;
  Cluster& net = scene.net;
  net.await(scene.push());
  const MemberIndex follower = net.index_at(1);
  scene.head.crash();
  net.stop_owner(follower);
  net.restart_owner(follower);
  require(scene.level() == 1, "a push is lost");
}

// The copy that was dropped last has lost its disk, and the one before has not.
void recovery_takes_the_newest_disk_that_is_left() {
  Cluster net(Cluster::of(3, 3));
  const Process& alice = net.start_client("alice", [](const Error&) {});
  const ParameterSet counter = net.await(open_counter(alice.client(), "counter"));
  net.await(counter.push_async({{"", filled(1, {kSize})}}));
  const std::vector<MemberIndex> places = {net.index_at(2), net.index_at(1), net.index_at(0)};
  for (const MemberIndex index : places) {
    net.owner(index).crash();
    net.run_for(1s);
  }
  net.wipe_disk(places[1]);
  net.restart_owner(places[1]);
  net.restart_owner(places[0], World::Power::kKept);
  net.run_for(4s);
  net.await(net.ask(alice, {.action = op::Rearrange::Action::kRecover}));
  expect_level(net.await(counter.pull_async()).at(0).second, 1, "the recovered set");
}

// Alice has passed, and is at the next round. Bob's reply is lost, and his call must not count for that one.
void a_barrier_opens_as_its_head_dies() {
  Scene scene;
  const Process& bob = scene.net.start_client("bob");
  const auto arrive = [](const Process& party) {
    return state_of(party.client())
        ->holder->router()
        .submit(0, {.operation = op::Barrier{"step", 2}})
        .response;
  };
  const Future<Response> his = arrive(bob);
  scene.net.run_for(100ms);
  scene.net.severed.emplace(scene.head.name(), bob.name());
  scene.net.await(arrive(scene.alice));
  scene.head.crash();
  const Future<Response> her_next = arrive(scene.alice);
  scene.net.await(his);
  scene.net.run_for(1s);
  require(!her_next.done(), "a party has passed a barrier alone");
  scene.net.await(arrive(bob));
  scene.net.await(her_next);
}

// One partition has closed its journal, for which a sync was due, long before the other has saved its set.
void a_stop_outlasts_a_due_sync() {
  World::Config config = Cluster::of(1, 1, 2);
  config.min_shard_bytes = kMinShardBytes;
  config.disk_slowness = 30ms;
  Cluster net(config);
  const Client& client = net.start_client("alice").client();
  net.await(open_set(state_of(client)->holder, "large", Tensors{{"", filled(0, {4000})}}, {}));
  const Table rows = net.await(open_rows(client));
  net.run_for(2s);
  net.await(rows.push_async(all_ids(), filled(1, {kRows, 2})));
  require(net.stop_owner(0), "the last checkpoint failed");
}

void replies_wait_for_min_copies() {
  World::Config config = Cluster::of(2, 2);
  config.joining.min_copies = 2;
  Cluster net(config);
  const ParameterSet counter = net.await(open_counter(net.start_client("alice").client(), "counter"));
  const MemberIndex follower = net.index_at(1);
  net.owner(follower).crash();
  const Future<> pushed = counter.push_async({{"", filled(1, {kSize})}});
  net.run_for(5s);
  require(!pushed.done(), "one copy has answered");
  net.restart_owner(follower);
  net.await(pushed);
}

}  // namespace

const Stories& replica_stories() {
  static const Stories kStories = {
      {"the_head_dies_after_replying", the_head_dies_after_replying},
      {"a_paused_head_wakes", a_paused_head_wakes},
      {"two_copies_suspect_each_other", two_copies_suspect_each_other},
      {"a_swap_lands_late", a_swap_lands_late},
      {"a_newcomer_is_behind", a_newcomer_is_behind},
      {"a_newcomer_restarts_alone", a_newcomer_restarts_alone},
      {"a_handover_is_busy", a_handover_is_busy},
      {"a_handover_lands_late", a_handover_lands_late},
      {"a_head_restarts_quickly", a_head_restarts_quickly},
      {"a_reply_is_lost_across_a_move", a_reply_is_lost_across_a_move},
      {"pushes_cross_a_catch_up", pushes_cross_a_catch_up},
      {"pulls_go_again", pulls_go_again},
      {"pulls_keep_their_place", pulls_keep_their_place},
      {"a_pull_that_gave_way_goes_again", a_pull_that_gave_way_goes_again},
      {"a_stop_follows_a_death", a_stop_follows_a_death},
      {"recovery_takes_the_newest_disk_that_is_left", recovery_takes_the_newest_disk_that_is_left},
      {"a_barrier_opens_as_its_head_dies", a_barrier_opens_as_its_head_dies},
      {"a_stop_outlasts_a_due_sync", a_stop_outlasts_a_due_sync},
      {"replies_wait_for_min_copies", replies_wait_for_min_copies}};
  return kStories;
}

}  // namespace tensorhold::sim
