#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "client/state.h"
#include "core/fail.h"
#include "core/text.h"
#include "transport/dialing/dial.h"

namespace tensorhold {
namespace {

std::vector<Address> seeds_from(const std::string& given) {
  const char* const variable = std::getenv("TENSORHOLD_ADDR");  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> parts = split_commas(given);
  if (parts.empty() && variable != nullptr) parts = split_commas(variable);
  if (parts.empty()) parts.emplace_back(kDefaultAddress);
  std::vector<Address> seeds;
  for (const std::string& part : parts) {
    seeds.push_back(Address::parse(part));
    if (seeds.back().port == 0) throw invalid_argument("cannot connect to port 0 in '{}'", part);
  }
  return seeds;
}

std::optional<Credentials> keys_from(const std::string& given) {
  const char* const variable = std::getenv("TENSORHOLD_KEY_FILE");  // NOLINT(concurrency-mt-unsafe)
  const std::string path = given.empty() && variable != nullptr ? variable : given;
  return path.empty() ? std::nullopt : std::optional(Credentials::read(path));
}

Error nobody_at(const std::vector<Address>& seeds, Duration waited, const std::string& obstacle) {
  std::string list;
  for (const Address& seed : seeds) list += (list.empty() ? "" : ", ") + seed.to_string();
  if (!obstacle.empty()) return unavailable("no psd answered at {}: {}", list, obstacle);
  return unavailable("no psd answered at {} within {}; check the address, or start one with `psctl up`", list,
                     human_duration(waited));
}

void print_on_stderr(const std::string& report) { std::fprintf(stderr, "tensorhold: %s\n", report.c_str()); }

// Unfinished requests keep the connection open by themselves. But what the program does next, such as
// stopping its owners, may count on the writes.
void finish_writes_and_delete(Client::State* state) {
  const std::unique_ptr<Client::State> ending(state);
  Requester& requester = state->holder->requester();
  if (requester.closed() || !ThreadState::current().may_wait) return;
  const InterruptScope undisturbed(nullptr);
  requester.writes_barrier().wait_for(kForever);
}

}  // namespace

Hello hello_from(const ClientOptions& options) {
  if (options.lease_ttl < kMinLeaseTtl || options.lease_ttl > kMaxLeaseTtl) {
    throw invalid_argument("lease_ttl must be from {} to {}, not {}", human_duration(kMinLeaseTtl),
                           human_duration(kMaxLeaseTtl), human_duration(options.lease_ttl));
  }
  if (options.timeout <= Duration::zero()) throw invalid_argument("a client's timeout must be above 0");
  if (options.give_up_after <= Duration::zero()) throw invalid_argument("give_up_after must be above 0");
  if (options.name.size() > kMaxHolderNameBytes || !is_utf8(options.name)) {
    throw Error(
        {.message = fmt::format("a client's name must be UTF-8 of at most {} bytes", kMaxHolderNameBytes),
         .past_limit = options.name.size() > kMaxHolderNameBytes});
  }
  const auto pid = static_cast<std::uint32_t>(getpid());
  return {.origin = random_id(),
          .ttl = options.lease_ttl,
          .holder = options.name.empty() ? fmt::format("{:.64}-{}", program_name(), pid) : options.name,
          .host = host_name(),
          .pid = pid};
}

std::shared_ptr<Requester> dial_cluster(const ClusterMap& map, const ClientOptions& options, MemberIndex near,
                                        const std::string& near_address, std::optional<Credentials> keys) {
  Requester::Config config{hello_from(options), map.roster(), options.timeout, {}, options.on_rollback};
  config.hello.cluster = map.id();
  config.give_up_after = options.give_up_after;
  if (options.shared_memory) config.reach = reach_rendezvous;
  config.report_unseen = options.on_unseen_failures ? options.on_unseen_failures : print_on_stderr;
  config.detours[map.roster()->by_index().at(near).address] = near_address;
  return dial(std::move(config), std::move(keys), options.close_in_background);
}

Client connect(const std::string& address, const ClientOptions& options) {
  ThreadState::current().require_may_wait();
  Hello hello = hello_from(options);
  hello.ttl = Duration::zero();
  const std::vector<Address> seeds = seeds_from(address);
  std::optional<Discovery> found;
  std::optional<Credentials> keys = keys_from(options.key_file);
  const Duration patience = std::min(options.timeout, options.give_up_after);
  const std::string obstacle = greet(seeds, hello, keys, patience, [&found](const Discovery& first) {
    found = first;
    return false;
  });
  if (!found) throw nobody_at(seeds, patience, obstacle);

  const Welcome& welcome = found->welcome;
  if (const std::optional<Error>& refusal = welcome.refusal) {
    throw Error(refusal->code(),
                fmt::format("cannot connect to {}: {}", found->address.to_string(), refusal->what()));
  }
  const View& view = welcome.view;
  ClusterMap map = view.is_replicated() ? ClusterMap(welcome.cluster, view) : ClusterMap(view.members);
  if (map.id() != welcome.cluster || welcome.member >= map.size() || !adds_up(view) ||
      view.heads.size() > PartitionMap::kSlots) {
    throw conflict("the psd at {} sent a cluster map that does not add up", found->address.to_string());
  }
  // A name may stand for any of several owners, as that of a Kubernetes Service does, and lead to another one
  // on the next connection.
  const std::string& listed = view.members[welcome.member].address;
  const bool leads_to_one = (map.size() == 1 && !map.is_replicated()) || found->address.is_number();
  const std::string near = leads_to_one && !listed.empty() ? found->address.to_string() : listed;
  auto requester = dial_cluster(map, options, welcome.member, near, std::move(keys));
  auto state = std::make_unique<Client::State>(Holder::make(std::move(map), std::move(requester)));
  if (options.close_in_background) return Client(std::move(state));
  return Client({state.release(), finish_writes_and_delete});
}

}  // namespace tensorhold
