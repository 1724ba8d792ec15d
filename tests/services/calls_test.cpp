#include <set>
#include <stdexcept>

#include "services/served.h"

namespace tensorhold {
namespace {

// Not thread-safe, so that ThreadSanitizer and the totals both notice a missing turn.
class Account {
 public:
  explicit Account(std::int64_t balance) : balance_(balance) {}

  std::int64_t add(std::int64_t amount) {
    const std::int64_t before = balance_;
    std::this_thread::yield();
    return balance_ = before + amount;
  }
  void pay(Account& other, std::int64_t amount) {
    add(-amount);
    other.add(amount);
  }
  std::int64_t append_digit(std::int64_t digit) { return balance_ = balance_ * 10 + digit; }
  Future<std::int64_t> later() const { return later_.future(); }
  void release() const { later_.set_value(balance_); }
  Tensor ledger() const { return ledger_; }
  void scribble() const { ledger_.mutable_values<float>()[0] += 1; }

 private:
  std::int64_t balance_;
  Promise<std::int64_t> later_;
  Tensor ledger_ = filled(1000, 0);
};

Future<Value> count_down(const Client& client, std::int64_t n) {
  return n == 0 ? ready_future<Value>("done") : client.call_async("ps-0", "count_down", {n - 1});
}

class Calling : public testing::Test {
 protected:
  Registry functions() {
    Registry registry;
    registry.add_class<Account, std::int64_t>("Account", {"balance"})
        .method("add", &Account::add, {"amount"})
        .method("pay", &Account::pay, {"other", "amount"})
        .method("append_digit", &Account::append_digit)
        .method("later", &Account::later)
        .method("release", &Account::release)
        .method("ledger", &Account::ledger)
        .method("scribble", &Account::scribble);
    registry.add("count_down", count_down, {"n"});
    registry.add("gated", [this] { return gate.future(); });
    registry.add("fail", []() -> int { throw std::domain_error("no good"); });
    registry.add("block", [](const Client& client) { return client.call("ps-0", "identity", {1}); });
    registry.add("peek", [](const RRef& ref) { return ref.local_value(); });
    registry.add("time_left",
                 [] { return to_seconds(until(CallContext::current().deadline, Time::clock::now())); });
    registry.add(
        "describe",
        [](std::uint8_t n, const std::map<std::string, std::vector<double>>& m,
           const std::optional<std::string>& s) { return s.value_or("none") + std::to_string(n + m.size()); },
        {"n", "m", "s"});
    return registry;
  }

  static std::int64_t number(const Value& value) { return value.as<std::int64_t>(); }

  Promise<std::int64_t> gate;
  Served served{functions(), 3};
  const Client& client = served.client;
};

TEST_F(Calling, SignaturesAreDerivedAndShownWhenACallDoesNotFit) {
  const Dict lists = {{"a", List{1, 2.5}}};
  EXPECT_EQ(client.call("ps-0", "describe", {2, lists}).as<std::string>(), "none3");
  EXPECT_EQ(client.call("ps-0", "describe", {2}, {{{"s", "x"}, {"m", lists}}}).as<std::string>(), "x3");

  const char* const signature = "describe(n: int, m: dict[str, list[float]], s: str | None) -> str";
  for (const List& args :
       {List{}, List{"2", lists}, List{256, lists}, List{2, Dict{{"a", 1}}}, List{2, lists, "s", 4}}) {
    EXPECT_TRUE(
        fails_with([&] { client.call("ps-0", "describe", args); }, Code::kInvalidArgument, signature));
  }
  EXPECT_TRUE(fails_with([&] { client.call("ps-0", "describe", {2, lists}, {{{"n", 1}}}); },
                         Code::kInvalidArgument, "twice"));
  EXPECT_TRUE(fails_with([&] { client.call("ps-0", "descibe"); }, Code::kNotFound, signature));
}

TEST_F(Calling, AThrowIsARemoteErrorWhereverItsResultIsUsed) {
  const Future<Value> failed = client.call_async("ps-0", "fail");
  EXPECT_TRUE(fails_with([&] { failed.get(); }, Code::kRemoteError,
                         "call 'fail' on ps-0: std::domain_error: no good"));
  const Thrown& thrown = failed.error()->details().thrown;
  EXPECT_EQ(std::tuple(thrown.type, thrown.text, thrown.traceback),
            std::tuple("std::domain_error", "no good", "  in fail() -> int\n"));
  EXPECT_EQ(failed.error()->outcome(), Outcome::kRan);

  const RRef ref = client.remote("ps-0", "fail");
  EXPECT_TRUE(fails_with([&] { ref.to_here(); }, Code::kRemoteError, "no good"));
  const Future<Value> dependent = client.call_async("ps-0", "sum", {ref});
  EXPECT_TRUE(fails_with([&] { dependent.get(); }, Code::kRemoteError, "no good"));
  EXPECT_EQ(dependent.error()->outcome(), Outcome::kNotRun);
  client.flush();

  EXPECT_TRUE(fails_with([&] { client.call("ps-0", "Account", {1}); }, Code::kRemoteError, "cannot be sent"));
  EXPECT_TRUE(fails_with([&] { client.call("ps-0", "block"); }, Code::kRemoteError, "cannot wait"));
}

TEST_F(Calling, FlushRaisesOnceWhatNobodyLookedAt) {
  client.remote("ps-0", "fail");
  client.call_async("ps-0", "nothing");
  EXPECT_THROW(client.flush(), Error);
  client.flush();
  EXPECT_EQ(served.count("num_owner_rrefs"), 0);
}

TEST_F(Calling, PassingAFailedReferenceOnIsNotLookingAtItsError) {
  client.bind("broken", client.remote("ps-0", "fail"));
  EXPECT_TRUE(fails_with([&] { client.flush(); }, Code::kRemoteError, "no good"));

  const RRef dependent = client.remote("ps-0", "sum", {client.remote("ps-0", "fail")});
  EXPECT_TRUE(fails_with([&] { dependent.to_here(); }, Code::kRemoteError, "no good"));
  client.flush();
}

TEST_F(Calling, ChainsRunOnUnfinishedResults) {
  client.call("ps-0", "identity", {1});  // without a lease, the short wait below would end as kUnavailable
  const RRef size = client.remote("ps-0", "gated");
  const RRef zeros = client.remote("ps-0", "zeros", {List{size}});
  const RRef total = client.remote("ps-0", "add", {zeros, client.put(filled(1, 4))});
  EXPECT_TRUE(fails_with([&] { total.to_here({.timeout = 20ms}); }, Code::kTimeout));
  EXPECT_FALSE(total.confirmed());
  gate.set_value(2);
  EXPECT_EQ(floats(total.to_here()), (std::vector<float>{4, 4}));
  EXPECT_TRUE(total.confirmed());
}

TEST_F(Calling, AnOwnerCallsItselfAndReadsItsOwnValues) {
  const Client& own = served.owner.client();
  const RRef ref = own.remote("ps-0", "identity", {5});
  EXPECT_EQ(number(ref.local_value()), 5);
  EXPECT_EQ(number(own.call("ps-0", "peek", {ref})), 5);
  EXPECT_EQ(number(client.call_async("ps-0", "peek", {ref}).get()), 5)
      << "a reference of another client of the cluster";
  EXPECT_TRUE(fails_with([&] { client.put(1).local_value(); }, Code::kInvalidArgument, "is ps-0"));
}

TEST(OneWorker, FinishesAChainOfNestedCalls) {
  Registry registry;
  registry.add("count_down", count_down);
  const Served served(registry, 1);
  EXPECT_EQ(served.client.call("ps-0", "count_down", {20}).as<std::string>(), "done");
}

TEST_F(Calling, TheDeadlineTravels) {
  const double left = client.call("ps-0", "time_left", {}, {.timeout = 1000s}).as<double>();
  EXPECT_LE(left, 1000);
  EXPECT_GT(left, 500);
}

TEST_F(Calling, MethodsActOnOneInstanceInAllThreeStyles) {
  const RRef account = client.remote("ps-0", "Account", {10});
  const RRef first = account.remote("add", {1});
  const Future<Value> second = account.call_async("add", {2});
  EXPECT_EQ(number(account.call("add", {3})), 16);
  EXPECT_EQ(std::pair(number(first.to_here()), number(second.get())), std::pair(11L, 13L));
  EXPECT_EQ(account.type(), "Account");
  EXPECT_TRUE(fails_with([&] { account.call("ad", {}); }, Code::kNotFound, "Account has no method 'ad'"));
  EXPECT_TRUE(fails_with([&] { account.call("_add", {}); }, Code::kInvalidArgument, "'_'"));
  EXPECT_TRUE(fails_with([&] { account.to_here(); }, Code::kInvalidArgument, "cannot be sent"));
}

TEST_F(Calling, CallsOnSeveralObjectsNeitherOverlapNorDeadlock) {
  const RRef a = client.remote("ps-0", "Account", {0});
  const RRef b = client.remote("ps-0", "Account", {0});
  const Client other = connect(served.owner.address());
  const RRef other_b = other.adopt(b.share());
  for (int i = 0; i < 300; ++i) {
    a.call_async("pay", {b, 3});
    other_b.call_async("pay", {a, 1});
    other_b.call_async("pay", {other_b, 5});
  }
  client.flush();
  other.flush();
  EXPECT_EQ(std::pair(number(a.call("add", {0})), number(b.call("add", {0}))), std::pair(-600L, 600L));
}

TEST_F(Calling, ACallThatWaitsForAnArgumentIsNotOvertaken) {
  const RRef account = client.remote("ps-0", "Account", {0});
  account.call_async("append_digit", {client.remote("ps-0", "gated")});
  const Future<Value> second = account.call_async("append_digit", {2});
  EXPECT_TRUE(eventually([&] { return served.count("num_pending_futures") == 2; }));
  gate.set_value(1);
  EXPECT_EQ(number(second.get()), 12);
}

TEST_F(Calling, ACallThatIsGivenUpLeavesItsPlaceAndNeverRuns) {
  const RRef account = client.remote("ps-0", "Account", {0});
  client.flush();  // without a lease, the short wait below would end as kUnavailable
  const RRef digit = client.remote("ps-0", "gated");
  EXPECT_TRUE(fails_with([&] { account.call("append_digit", {digit}, {.timeout = 30ms}); }, Code::kTimeout));
  EXPECT_EQ(number(account.call("append_digit", {2})), 2);
  gate.set_value(1);
  digit.to_here();
  EXPECT_EQ(number(account.call("add", {0})), 2);
}

TEST_F(Calling, ATurnEndsWhenTheMethodReturnsItsFuture) {
  const RRef account = client.remote("ps-0", "Account", {7});
  const Future<Value> later = account.call_async("later", {});
  account.call("release", {});
  EXPECT_EQ(number(later.get()), 7);
}

TEST_F(Calling, AResultIsCutOffFromWhatItsObjectDoesLater) {
  const RRef account = client.remote("ps-0", "Account", {0});
  const RRef before = account.remote("ledger", {});
  account.call("scribble", {});
  EXPECT_EQ(floats(before.to_here())[0], 0);
  EXPECT_EQ(floats(account.call("ledger", {}))[0], 1);
}

TEST_F(Calling, AProfileHasBothSidesAndNestedCalls) {
  const RRef input = client.put(filled(4, 1));
  const Profile profile;
  client.call_async("ps-0", "count_down", {1})
      .then([&](const auto&) { return client.call_async("ps-0", "sum", {input}); })
      .get();

  std::multiset<std::string> seen;
  for (const Span& span : profile.trace().spans()) {
    seen.insert((span.process == "ps-0" ? "owner " : "client ") + span.name + " in " + span.request);
  }
  EXPECT_EQ(seen.count("client call 'count_down' in call 'count_down'"), 1);
  EXPECT_EQ(seen.count("owner running in call 'count_down'"), 2);
  for (const char* span :
       {"owner queued", "owner waiting for references", "owner running", "client transfer"}) {
    EXPECT_EQ(seen.count(std::string(span) + " in call 'sum'"), 1) << span;
  }
}

TEST_F(Calling, AnObserversOwnCallsAreNotObservedEvenWhenTheyNest) {
  std::atomic<int> starts = 0;
  std::atomic<int> failures = 0;
  {
    const Observer never([&](const Event&) { starts += 1000; }, 0);
    const Observer always([&](const Event& event) {
      if (event.phase == Event::Phase::kStart) ++starts;
      if (event.error == Code::kRemoteError) ++failures;
      client.call_async("ps-0", "count_down", {3});
      throw std::runtime_error("ignored");
    });
    client.call("ps-0", "identity", {1});
    EXPECT_THROW(client.call("ps-0", "fail"), Error);
    client.flush();
  }
  client.call("ps-0", "identity", {1});
  EXPECT_EQ(std::pair(starts.load(), failures.load()), std::pair(2, 1));
}

}  // namespace
}  // namespace tensorhold
