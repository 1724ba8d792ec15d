#include <algorithm>
#include <deque>

#include "core/fail.h"
#include "rref/holder/holder.h"
#include "rref/holder/requests.h"
#include "sim/storm.h"

namespace tensorhold::sim {
namespace {

constexpr int kReferenceOperations = 50;

// Every object is the list [tag, reference...], and no two have one tag. The tag is a tensor of several
// chunks, so that a create can be cut off midway.
Value tagged(std::int64_t tag, const std::vector<RRef>& inside = {}) {
  List items = {Tensor::of(std::vector<std::int64_t>(20, tag))};
  items.insert(items.end(), inside.begin(), inside.end());
  return items;
}

class ReferenceProgram {
 public:
  explicit ReferenceProgram(std::uint64_t seed)
      : world_({.seed = seed, .add_functions = [this](Registry& registry, MemberIndex self) {
                  add_functions(registry, self);
                }}) {
    world_.tap = [this](const Process& from, const Process& to, const Message& message) {
      note_reply(from, to, message);
      return true;
    };
    world_.after_each_step = [this] { check(); };
  }
  ReferenceProgram(const ReferenceProgram&) = delete;
  ReferenceProgram& operator=(const ReferenceProgram&) = delete;
  ~ReferenceProgram() { let_go(); }

  Coverage run() {
    for (int i = 0; i < kReferenceOperations; ++i) {
      storm_.advance();
      Process* client = storm_.pick_client();
      if (client == nullptr) continue;
      const Promise<> operation;
      operation.set_from([&] { return act(*client); });
      storm_.track(operation.future());
    }
    storm_.pass();

    // With the leases still alive, so that their end cannot hide a drop that was lost.
    const auto unheld = [this] {
      let_go();
      return world_.owner(0).forks().objects().size() + world_.owner(1).forks().objects().size() == 0;
    };
    if (!world_.run_until(unheld, 30s)) throw Violation("an object outlives all its references");
    world_.close_and_expect_empty();
    return storm_.coverage();
  }

 private:
  struct Handle {
    Process* holder = nullptr;
    RRef ref;
  };
  struct Created {
    MemberIndex owner = 0;
    LeaseId lease = 0;
    bool freed = false;
  };

  // --- What the owners run. A shelf stands for an owner's own code holding references. ---

  void add_functions(Registry& registry, MemberIndex self) {
    shelves_[self].clear();
    registry.add("make", [this](std::int64_t tag, const std::vector<RRef>& inside) {
      return tagged(once(tag), inside);
    });
    registry.add("shelve", [this, self](std::int64_t tag, const RRef& ref) {
      once(tag);
      shelves_[self].push_back(ref);
    });
    registry.add("unshelve", [this, self](std::int64_t tag) -> std::optional<RRef> {
      once(tag);
      std::deque<RRef>& shelf = shelves_[self];
      if (shelf.empty()) return std::nullopt;
      RRef ref = shelf.front();
      shelf.pop_front();
      return ref;
    });
    registry.add("forward", [this, self](const Client& client, std::int64_t tag, const RRef& ref) {
      return client.call_async(name_of(1 - self), "shelve", {-once(tag), ref});
    });
    registry.add("make_next_door", [this, self](const Client& client, std::int64_t tag) {
      return known(client.remote(name_of(1 - self), "make", {-once(tag), List()}), -tag);
    });
  }

  std::int64_t once(std::int64_t tag) {
    if (!ran_.insert(tag).second) violation_ = "a function ran twice";
    return tag;
  }

  // --- What the clients do ---

  Future<> act(Process& client) {
    const Client& api = client.client();
    const std::string owner = name_of(world_.below(2));
    const Timeout timeout = storm_.pick_timeout();
    const std::int64_t tag = ++last_tag_;
    std::vector<RRef> some;
    if (const std::optional<RRef> ref = pick_reference(client)) some.push_back(*ref);

    switch (world_.below(some.empty() ? 4 : 9)) {
      case 0:
        return keep(client, known(api.put(tagged(tag, some), {owner, {}, timeout}), tag));
      case 1:
        return keep(
            client,
            known(api.remote(owner, "make", {tag, List(some.begin(), some.end())}, {{}, timeout}), tag));
      case 2:
        return keep_result(client, api.call_async(owner, "make_next_door", {tag}, {{}, timeout}));
      case 3:
        return keep_result(client, api.call_async(owner, "unshelve", {tag}, {{}, timeout}));
      case 4:
      case 5:
        return keep_result(client, api.call_async(owner, "shelve", {tag, some[0]}, {{}, timeout}));
      case 6:
        return keep_result(client, api.call_async(owner, "forward", {tag, some[0]}, {{}, timeout}));
      case 7:
        return pass_by_ticket(some[0], timeout);
      default:
        return fetch(client, some[0], timeout);
    }
  }

  // Half the time the client lets go of it too, so that drops race with whatever it is used for.
  std::optional<RRef> pick_reference(const Process& client) {
    std::vector<std::size_t> own;
    for (std::size_t i = 0; i < handles_.size(); ++i) {
      if (handles_[i].holder == &client) own.push_back(i);
    }
    if (own.empty()) return std::nullopt;
    const std::size_t index = world_.chance(0.5) ? own.back() : own[world_.below(own.size())];
    RRef ref = handles_[index].ref;
    if (world_.chance(0.5)) handles_.erase(handles_.begin() + static_cast<std::ptrdiff_t>(index));
    return ref;
  }

  Future<> keep(Process& client, const RRef& ref) {
    handles_.push_back({&client, ref});
    return fork_of(ref)->confirmation().then([](const Future<Confirmation>& done) {
      if (const std::optional<Error>& failure = done.get().failure) throw *failure;
    });
  }

  Future<> keep_result(Process& client, const Future<Value>& result) {
    return result.then([this, &client](const Future<Value>& done) {
      const auto* ref = done.get().get_if<RRef>();
      return ref != nullptr ? keep(client, *ref) : ready_future();
    });
  }

  Future<> fetch(Process& client, const RRef& ref, Timeout timeout) {
    return ref.to_here_async({std::nullopt, timeout})
        .then([this, &client, id = fork_of(ref)->object()](const Future<Value>& done) {
          const auto& items = done.get().as<List>();
          const auto tags = items.at(0).as<Tensor>().values<std::int64_t>();
          if (std::ranges::count(tags, tags_.at(id)) != 20) violation_ = "a fetch gave other data";
          return items.size() > 1 ? keep(client, items[1].as<RRef>()) : ready_future();
        });
  }

  Future<> pass_by_ticket(const RRef& ref, Timeout timeout) {
    return start_share(fork_of(ref), {10s, 1, timeout}, {}).then([this](const Future<std::string>& shared) {
      const std::string& ticket = shared.get();
      Process* adopter = storm_.pick_client();
      if (adopter == nullptr) return ready_future();
      return start_adopt(adopter->holder(), ticket, storm_.pick_timeout(), {})
          .then([this, adopter](const Future<RRef>& adopted) { return keep(*adopter, adopted.get()); });
    });
  }

  RRef known(RRef ref, std::int64_t tag) {
    tags_.emplace(fork_of(ref)->object(), tag);
    return ref;
  }

  void let_go() {
    std::exchange(handles_, {}).clear();
    std::exchange(shelves_, {}).clear();
  }

  static std::string name_of(std::uint64_t owner) { return fmt::format("ps-{}", owner); }

  // --- What must hold at every step ---

  // The wire tells under which lease each fork was made, without asking the tables under test.
  void note_reply(const Process& from, const Process& to, const Message& message) {
    const auto* data = std::get_if<Data>(&message);
    const auto* reply = data != nullptr ? std::get_if<Reply>(&data->packet->body) : nullptr;
    if (reply == nullptr) return;
    const Holder& asker = to.holder();
    leases_[{&asker, reply->id}] = data->lease;
    if (std::holds_alternative<result::Created>(decode_result(*reply))) {
      created_.try_emplace({asker.requester().config().hello.origin, reply->id},
                           Created{asker.map().index_of(from.name()), data->lease});
    }
  }

  void check() {
    if (violation_ != nullptr) throw Violation(violation_);
    for (const Handle& handle : handles_) {
      if (!handle.holder->alive() || !handle.ref.confirmed()) continue;
      const Fork& fork = *fork_of(handle.ref);
      Process& owner = world_.owner(fork.owner());
      if (owner.honours(leases_.at({&fork.holder(), fork.id()})) &&
          owner.forks().objects().find(fork.object()) == nullptr) {
        throw Violation("an object was freed under a confirmed fork with a live lease");
      }
    }
    for (auto& [id, created] : created_) {
      Process& owner = world_.owner(created.owner);
      if (!owner.honours(created.lease)) continue;
      const bool present = owner.forks().objects().find(id) != nullptr;
      if (present && created.freed) throw Violation("a late message brought a freed object back");
      created.freed = !present;
    }
  }

  // Before the world, whose end completes futures that still refer to them.
  std::vector<Handle> handles_;
  std::map<MemberIndex, std::deque<RRef>> shelves_;
  std::map<ObjectId, std::int64_t> tags_;
  std::map<ObjectId, Created> created_;
  std::map<std::pair<const Holder*, RequestId>, LeaseId> leases_;
  std::set<std::int64_t> ran_;
  std::int64_t last_tag_ = 0;
  const char* violation_ = nullptr;

  World world_;
  Storm storm_{world_};
};

}  // namespace

Coverage run_references(std::uint64_t seed) { return ReferenceProgram(seed).run(); }

}  // namespace tensorhold::sim
