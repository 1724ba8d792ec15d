// The way into a cluster. Link tensorhold::client.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorhold/cluster.h"
#include "tensorhold/future.h"
#include "tensorhold/observe.h"
#include "tensorhold/parameters.h"
#include "tensorhold/publication.h"
#include "tensorhold/table.h"
#include "tensorhold/value.h"

namespace tensorhold {

inline constexpr const char* kDefaultAddress = "127.0.0.1:7420";

struct ClientOptions {
  std::string name;                               // as `psctl leases` shows it; default: program-pid
  Duration timeout = std::chrono::seconds(60);    // for connect(), and for calls that give none
  Duration lease_ttl = std::chrono::seconds(10);  // from 100 ms to 1 h

  // Whether dropping the client leaves its writes and its closing to a thread, instead of waiting for them.
  bool close_in_background = false;

  std::string key_file;  // from `psctl keygen`; default: $TENSORHOLD_KEY_FILE, or none

  // When an owner whose named objects this client has used crashes, calls fail with kRolledBack until a
  // caller has seen that. If this is set it is called instead, before any result that shows the loss. It
  // runs on any thread, where it must neither wait nor throw.
  std::function<void(const Error&)> on_rollback;

  bool shared_memory = true;  // whether large payloads go through it, to and from owners on this host

  // Is told, when the client ends, what asynchronous work failed with nobody looking. It is called on any
  // thread, and must neither wait nor throw. Default: a message on stderr.
  std::function<void(const std::string&)> on_unseen_failures;

  // Requests fail with kUnavailable once their owner has not answered for this long, whatever their timeouts.
  // An owner that is only busy still answers.
  Duration give_up_after = kForever;
};

struct CheckpointOptions {
  std::string tag;                 // keeps it until it is removed, in place of an earlier one with that tag
  std::vector<std::string> names;  // only these objects; default: all
  Timeout timeout;
};

struct PutOptions {
  std::string on;  // default: the owners take turns
  Device device;   // where the owner keeps the tensors, wherever they are here
  Timeout timeout;
};

// A named object, summed over its owners.
struct ObjectInfo {
  std::string name;
  std::string kind;   // "parameters", "table", "publication" or "reference"
  std::string state;  // "ready"; "creating"; "uncommitted" (left by a creator that died); "incomplete"
  std::int64_t bytes = 0;
  std::vector<std::string> owners;
  std::string creator;
  std::string optimizer;  // empty if there is none
  std::int64_t version = 0;
  Duration idle{};
  std::int64_t rows = 0;   // of a table
  double rolled_back = 0;  // when a part of it last went back to a checkpoint, in Unix seconds; 0 for never
  bool used =
      false;  // whether a set or table has served a request since it was made, or restored from a backup
};

// A share of the named objects, and the owners that have it.
struct PartitionInfo {
  int partition = 0;
  std::string head;                 // the owner that serves it; empty while it is down
  std::vector<std::string> copies;  // the owners that have all of it, the head first
  std::vector<std::string> wanted;  // where its copies are going
  std::uint64_t epoch = 0;          // rises whenever its copies change
  std::int64_t bytes = 0;           // of one copy
  std::string state;                // "ok", "degraded" (too few copies), "moving" or "down"
};

// References that a client still held when it closed, by the line that made them.
struct HeldAtClose {
  std::string site;  // file:line
  std::int64_t count = 0;
};

struct CloseReport {
  std::vector<HeldAtClose> held;

  // The first error of asynchronous work that nobody has looked at, counting work that close() gave up.
  std::optional<Error> unseen;
};

using DebugInfo = std::map<std::string, std::int64_t>;

// A connection to every member of a cluster. Copies share it, and are thread-safe. It closes at
// close(), or when the last copy and the last handle made from it are gone. Destroying the last copy, and
// exit(), wait for the writes that were started, as close() does. After a fork(), the
// child must connect anew: what it inherited throws kClosed, and may be destroyed safely.
class Client {
 public:
  struct State;
  explicit Client(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::string& name() const;

  // As the client last heard. The list stays valid and unchanged; call again for a later one.
  const std::vector<Member>& members() const;

  // An uninitialised tensor that owners on this host read and write in place, with no staging copy. For other
  // owners, or if there is no room, it is plain memory. Once a request that an owner may still be working on
  // has failed, the tensors in it are refused with kClosed for good; so are those that a child inherits.
  Tensor empty(Shape shape, DType dtype = DType::kFloat32) const;

  // --- References ---

  // Stores a copy of `value`. The caller may change its tensors as soon as this returns, which is
  // at once unless they are large; a later failure shows at the reference's next use, or in flush().
  RRef put(Value value, const PutOptions& options = {}, Site site = Site::here()) const;

  // Runs a registered function on `owner`, and leaves the result there. Returns at once. The
  // arguments are copied, and may include references to results that are not finished yet.
  RRef remote(const std::string& owner, const std::string& function, List args = {},
              const CallOptions& options = {}, Site site = Site::here()) const;

  // Runs a registered function on `owner`, and brings the result here.
  Value call(const std::string& owner, const std::string& function, List args = {},
             const CallOptions& options = {}, Site site = Site::here()) const;
  Future<Value> call_async(const std::string& owner, const std::string& function, List args = {},
                           const CallOptions& options = {}, Site site = Site::here()) const;

  // Spends one use of a ticket from RRef::share().
  RRef adopt(const std::string& ticket, Timeout timeout = {}, Site site = Site::here()) const;

  // Gives a reference a name, which holds it until drop() or the restart of an owner. A name that
  // is taken is a kConflict, unless it is bound to the same object.
  void bind(const std::string& name, const RRef& ref, Timeout timeout = {}, Site site = Site::here()) const;
  RRef lookup(const std::string& name, Timeout timeout = {}, Site site = Site::here()) const;

  // Waits until `parties` callers have come to the barrier of this name, which can then be used again. Throws
  // kUnavailable, naming the party, if one dies while it waits there or after it has passed with this client.
  // Throws kConflict if those that wait gave another number.
  void barrier(const std::string& name, int parties, Timeout timeout = {}) const;

  // --- Named objects ---

  // Creates the set, or opens it if someone was first. Throws kConflict if what exists has other
  // keys, shapes, dtypes or frozen keys, another kind of optimizer or consistency, or another number of
  // workers; its other tunables win.
  ParameterSet parameters(const std::string& name, const Tensors& init,
                          const ParameterOptions& options = {}) const;

  // Opens a set, waiting for a creation that is under way. Throws kNotFound if there is none.
  ParameterSet parameters(const std::string& name, const ParameterOptions& options = {}) const;

  // Creates the table, or opens it. Throws kConflict if what exists has another dim or kind of optimizer,
  // and kNotFound if there is none and `options` lacks dim or init.
  Table table(const std::string& name, const TableOptions& options = {}) const;

  // Many tables in one request for each owner, which applies all of its share or none. The tables are of
  // this client's cluster. One that is given twice is treated as if its ids had been joined.
  std::vector<Tensor> pull_many(const std::vector<TablePull>& pulls,
                                const PullManyOptions& options = {}) const;
  Future<std::vector<Tensor>> pull_many_async(const std::vector<TablePull>& pulls,
                                              const PullManyOptions& options = {}) const;
  void push_many(const std::vector<TablePush>& pushes, Timeout timeout = {}) const;
  Future<> push_many_async(const std::vector<TablePush>& pushes, Timeout timeout = {}) const;

  // Makes a copy of `tensors` the name's current version, all at once, and gives its number.
  std::int64_t publish(const std::string& name, const Tensors& tensors, const PublishOptions& options = {},
                       Site site = Site::here()) const;
  Future<std::int64_t> publish_async(const std::string& name, const Tensors& tensors,
                                     const PublishOptions& options = {}, Site site = Site::here()) const;

  // The current version. It is empty only if the timeout is zero; otherwise a name with no version throws
  // kNotFound, or is waited for if there is a newer_than.
  std::optional<Snapshot> latest(const std::string& name, const LatestOptions& options = {},
                                 Site site = Site::here()) const;
  Future<std::optional<Snapshot>> latest_async(const std::string& name, const LatestOptions& options = {},
                                               Site site = Site::here()) const;

  // That version, if it is kept or a reader still holds it. Otherwise this throws kNotFound.
  Snapshot snapshot(const std::string& name, std::int64_t version, Timeout timeout = {},
                    Site site = Site::here()) const;

  std::vector<ObjectInfo> objects(Timeout timeout = {}) const;

  // Removes a named object, and whatever dead creators left under its name.
  void drop(const std::string& name, Timeout timeout = {}) const;

  // --- Checkpoints ---

  // Has every owner write its sets, tables and publications to its data directory, and gives the bytes
  // written. It is consistent per row and per slice; with pushes paused, it is exact.
  std::uint64_t checkpoint(const CheckpointOptions& options = {}) const;

  // Returns the objects of a tagged checkpoint to what they were, and gives their names. Others stay as they
  // are. It changes nothing unless every owner has the checkpoint undamaged.
  std::vector<std::string> restore(const std::string& tag, Timeout timeout = {}) const;

  void remove_checkpoint(const std::string& tag, Timeout timeout = {}) const;

  // --- Copies and owners; all but the first need a replicated cluster ---

  std::vector<PartitionInfo> partitions(Timeout timeout = {}) const;

  // Begins to move an owner's copies elsewhere. It leaves members() when it has none, and, unless `force` is
  // set, hosts no reference. Throws kConflict if too few owners would be left, or it is down with a last
  // copy.
  void drain(const std::string& owner, bool force = false, Timeout timeout = {}) const;

  // Changes how many copies each partition has. Throws kConflict if there are fewer owners.
  void set_copies(int copies, Timeout timeout = {}) const;

  // Accepts a loss: a partition that is down goes on from the newest state that a running owner has, or
  // empty. Throws kConflict unless it is down.
  void recover_partition(int partition, Timeout timeout = {}) const;

  // --- Looking inside ---

  DebugInfo debug_info() const;  // this client's
  DebugInfo debug_info(const std::string& owner, Timeout timeout = {}) const;

  // Serves this client's counts for Prometheus, on threads of its own, until close(). Gives the page's URL.
  // `listen` is host:port, and port 0 takes a free one. Throws kConflict if it serves already.
  std::string serve_metrics(const std::string& listen) const;

  // An owner's report on a topic, as psctl shows it; docs/protocol.md lists topics and fields.
  Future<Value> inspect(const std::string& owner, const std::string& topic, Dict arguments = {},
                        Timeout timeout = {}) const;

  // Ends the leases on `owner` whose holder has this name, or whose id this is. Gives their number.
  Future<std::int64_t> revoke(const std::string& owner, const std::string& holder,
                              Timeout timeout = {}) const;

  // Adds to `trace` the spans of every request that `owner` answers in the next `span` of time.
  Future<> record(const std::string& owner, Duration span, std::shared_ptr<Trace> trace) const;

  // --- Ending ---

  // Waits for this client's asynchronous work so far, drops included. Throws the first error of
  // that work that nobody has looked at, a kRolledBack before any other; the next flush() starts afresh.
  void flush(Timeout timeout = {}) const;

  // Waits for the pushes, publications and calls of functions that were started, each until its deadline,
  // and then up to 2 seconds for other requests. With a `timeout`, it waits that long at most for all of
  // them. Then it fails the rest with kClosed, and ends the leases, which releases every reference and takes
  // at most half a second. An interrupt ends the wait, but not the closing. Harmless to repeat.
  CloseReport close(Timeout timeout = {}) const;

  // True after close(), and in a child process that inherited this client.
  bool closed() const;

 private:
  friend struct detail::Internals;

  std::shared_ptr<State> state_;
};

// `address` is host:port of any member, or a comma list of them; if empty, $TENSORHOLD_ADDR, then
// kDefaultAddress. Throws kUnavailable if none answers within options.timeout, and kPermissionDenied at once
// for a wrong or missing key.
Client connect(const std::string& address = {}, const ClientOptions& options = {});

// The rows of Client::objects(), from the "objects" reports of the owners that answered.
std::vector<ObjectInfo> merge_objects(const std::map<std::string, Value>& reports);

}  // namespace tensorhold
