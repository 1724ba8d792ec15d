// The stage for stories about references: two owners and a client.
#pragma once

#include <gtest/gtest.h>

#include "client/catalog/named.h"
#include "client/state.h"
#include "core/internals.h"
#include "rref/holder/holder.h"
#include "sim/world.h"
#include "support/errors.h"

namespace tensorhold::sim {

inline constexpr Duration kTtl = 2s;

// The object lives on ps-0. ps-1 has a shelf, and so is the second holder.
class Story : public testing::Test {
 protected:
  void TearDown() override {
    shelf.clear();
    net.heal();
    net.close_and_expect_empty();
  }

  RRef put(Process& client, Value value = 7) { return client.client().put(std::move(value), {"ps-0"}); }

  RRef put_and_confirm(Process& client) {
    RRef ref = put(client);
    net.await(fork_of(ref)->confirmation());
    return ref;
  }

  static Future<Value> shelve(Process& client, const RRef& ref, Timeout timeout = {}) {
    return client.client().call_async("ps-1", "shelve", {ref}, {{}, timeout});
  }

  std::int64_t fetch(const RRef& ref) { return net.await(ref.to_here_async()).as<std::int64_t>(); }

  ParameterSet open(Process& client) {
    return net.await(
        open_set(state_of(client.client())->holder, "w", Tensors{{"", Tensor::zeros({40})}}, {Sum()}));
  }

  static Tensors ones() { return {{"", Tensor::of(std::vector<float>(40, 1))}}; }
  float first_weight(const ParameterSet& set) {
    return net.await(set.pull_async()).at(0).second.values<float>()[0];
  }

  std::size_t objects() { return net.owner(0).forks().objects().size(); }
  std::uint64_t reclaimed(Reclaim reason) {
    return owner.forks().reclaimed().totals().at(static_cast<std::size_t>(reason)).forks;
  }
  void settle() { net.run_for(200ms); }

  // Loses the first three copies of each message that `picks` chooses, by its packet's number.
  template <class F>
  void lose_thrice(F picks) {
    net.tap = [this, picks](const Process& from, const Process& to, const Message& message) {
      const auto* data = std::get_if<Data>(&message);
      return data == nullptr || !picks(*data->packet) ||
             ++losses[{from.name() + to.name(), data->number}] > 3;
    };
  }

  std::vector<RRef> shelf;
  int runs = 0;
  std::map<std::pair<std::string, std::uint64_t>, int> losses;
  World net{{.lease_ttl = kTtl, .add_functions = [this](Registry& registry, MemberIndex) {
               registry.add("shelve", [this](const RRef& ref) { shelf.push_back(ref); });
               registry.add("unshelve", [this] { return std::exchange(shelf, {}).at(0); });
               registry.add("count", [this] { return ++runs; });
             }}};
  Process& owner = net.owner(0);
  Process& bob = net.owner(1);
  Process& alice = net.start_client("alice");
};

}  // namespace tensorhold::sim
