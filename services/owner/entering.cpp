#include "services/owner/entering.h"

#include <thread>

#include "client/state.h"
#include "core/fail.h"
#include "transport/dialing/dial.h"

namespace tensorhold {
namespace {

constexpr Duration kPeerCheckTime = std::chrono::milliseconds(300);
constexpr Duration kPatienceWithStores = std::chrono::seconds(3);
constexpr Duration kPauseBetweenApplications = std::chrono::milliseconds(200);

// Placement weighs every partition against every owner, on the loop.
constexpr int kMaxPartitions = 512;

}  // namespace

MemberIndex own_index(const ClusterMap& map, const std::string& name) {
  try {
    return map.index_of(name);
  } catch (const Error& unknown) {
    throw invalid_argument("this owner's name must be among the members, but {}", unknown.what());
  }
}

// Of any two owners, the one that starts later finds the other up, so one look is enough. The peers
// that disagree log it too.
void check_peers(const Host& host, Hello hello, const std::optional<Credentials>& keys, const LogSink& log) {
  hello.ttl = Duration::zero();
  std::vector<Address> peers;
  for (const Member& member : host.map.members()) {
    if (member.name != host.name()) peers.push_back(Address::parse(member.address));
  }
  try {
    greet(peers, hello, keys, kPeerCheckTime, [&](const Discovery& peer) {
      if (peer.welcome.refusal) {
        log(LogLevel::kError,
            fmt::format("the peer at {} refuses {}, whose list is {}: {}", peer.address.to_string(),
                        host.name(), to_string(host.map.members()), peer.welcome.refusal->what()));
      }
      return true;
    });
  } catch (const Error& error) {
    log(LogLevel::kWarning, fmt::format("could not check the peers: {}", error.what()));
  }
}

Layout::Owner applicant_for(const OwnerOptions& options, const Address& bound) {
  const Joining& joining = options.joining.value();
  if (!options.members.empty() || !joining.store)
    throw invalid_argument("an owner joins through a store, or has members; not both");
  if (joining.partitions < 1 || joining.partitions > kMaxPartitions)
    throw invalid_argument("--partitions must be from 1 to {}, not {}", kMaxPartitions, joining.partitions);
  if (joining.min_copies < 1 || joining.min_copies > joining.copies)
    throw invalid_argument("--min-copies must be from 1 to --copies, which is {}; not {}", joining.copies,
                           joining.min_copies);
  const Address advertised = joining.advertise.empty() ? bound : Address::parse(joining.advertise);
  if (advertised.is_wildcard())
    throw invalid_argument("others cannot dial {}; give --advertise with this host's name or address",
                           advertised.to_string());
  const Member member = checked({options.name, advertised.to_string()});
  return {member.name, member.address, joining.host.empty() ? host_name() : joining.host, random_id()};
}

Joined join_patiently(const Joining& joining, const Layout::Owner& owner, const Stores* stores,
                      const std::optional<Credentials>& keys) {
  const auto is_running = [&keys](std::uint64_t cluster, const Member& member) {
    const Hello hello{.cluster = cluster, .member = member.name, .origin = random_id()};
    bool has_answered = false;
    greet({Address::parse(member.address)}, hello, keys, kPeerCheckTime, [&](const Discovery& peer) {
      has_answered = !peer.welcome.refusal;
      return false;
    });
    return has_answered;
  };
  for (const Time end = Time::clock::now() + kPatienceWithStores;;
       std::this_thread::sleep_for(kPauseBetweenApplications)) {
    try {
      return join(joining, {owner, random_id, is_running}, stores);
    } catch (const Error& error) {
      if (error.code() != Code::kUnavailable || Time::clock::now() >= end) throw;
    }
  }
}

}  // namespace tensorhold
