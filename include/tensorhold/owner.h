// An owner inside this process: all that psd is, but for its flags. Link tensorhold::owner.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorhold/client.h"
#include "tensorhold/map_store.h"
#include "tensorhold/registry.h"

namespace tensorhold {

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarning, kError };

// Called on any of the owner's threads; it must not wait. Messages may hold any text that users chose.
using LogSink = std::function<void(LogLevel, std::string_view)>;

// When a change is on the disk.
enum class JournalMode : std::uint8_t {
  kWrite,  // written before it is acknowledged, and synced each second: a killed process loses nothing
  kSync,   // synced before it is acknowledged: a power cut loses nothing either
  kOff,    // at the next checkpoint
};

// How an owner joins a replicated cluster. The first to join makes it.
struct Joining {
  std::shared_ptr<MapStore> store;
  std::string advertise;  // host:port, as others dial this owner; default: where it listens
  std::string host;       // copies of a partition go to different ones; default: this machine's name

  // Only read when the cluster is made.
  int partitions = 12;
  int copies = 2;
  int min_copies = 1;  // replies wait while a partition has fewer

  Duration replace_after = std::chrono::seconds(30);  // then a missing owner's copies are made elsewhere
};

struct OwnerOptions {
  std::string name = "ps-0";
  std::string listen = "127.0.0.1:0";  // port 0 takes a free one
  std::vector<Member> members;         // must include `name`; default: a cluster of one
  std::optional<Joining> joining;      // in place of `members`
  std::string metrics_listen;          // default: no metrics port
  bool insecure = false;               // allows addresses beyond loopback without keys
  int threads = 0;                     // workers, and as many I/O threads up to 16; default: one per core
  Duration leak_after = std::chrono::minutes(10);
  Duration lease_ttl = std::chrono::seconds(10);  // of this owner's own leases on its peers
  Registry functions;                             // beside the built-in ones
  std::vector<std::string> plugins;               // paths of shared libraries
  LogSink log;                                    // default: none
  std::vector<Device> devices;                    // the GPUs that it may keep objects on; default: none
  std::uint64_t max_device_memory = 0;  // in bytes, for all this process's tensors on each; 0: no limit

  std::string data_dir;                                 // default: everything is in memory
  JournalMode journal = JournalMode::kWrite;            // with a data_dir
  Duration checkpoint_every = std::chrono::minutes(5);  // from the end of one to the next; kForever for never
  int keep_checkpoints = 3;                             // beside the tagged ones

  // In bytes, for objects, requests and replies. Default: about nine tenths of the cgroup's or the machine's.
  std::uint64_t max_memory = 0;

  // Both or neither, from `psctl keygen`.
  std::string key_file;
  std::string authorized_keys;

  bool shared_memory = true;  // whether large payloads go through it, to and from processes on this host

  // For the owner's own client; see ClientOptions.
  Duration timeout = std::chrono::seconds(60);
  Duration give_up_after = kForever;
};

// Serves from construction until close() or destruction. The constructor throws kInvalidArgument for
// a bad option or plugin, kPermissionDenied for an open address with neither keys nor `insecure`,
// kUnavailable for a port that cannot be bound, and kConflict for a data directory that it cannot use. It
// returns once its last checkpoint and its journal are read. Thread-safe.
class Owner {
 public:
  explicit Owner(OwnerOptions options);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner();

  const std::string& name() const;
  const std::string& address() const;  // host:port, with the port that was bound
  std::string metrics_url() const;     // "http://host:port/metrics", or empty

  // The owner's own client, through which its functions reach the cluster.
  const Client& client() const;

  // A reference, held by client(), to an object that exists in this process. Nothing is copied.
  RRef host(Hosted object, Site site = Site::here()) const;

  // Reads `authorized_keys` again, and ends the leases of keys that are gone. Throws kInvalidArgument,
  // changing nothing.
  void reload_keys();

  // Refuses new requests, gives started ones up to `grace` to finish and be answered, and stops.
  // C++ functions that are running are waited for. With a data directory it takes a last checkpoint, and
  // throws, once it has stopped, if that failed. Harmless to repeat.
  void close(Duration grace = std::chrono::seconds(5));

 private:
  class Running;
  std::unique_ptr<Running> running_;
};

}  // namespace tensorhold
