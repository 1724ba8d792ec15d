// The objects behind an owner's references: their values, sizes and last use.
#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "protocol/operations.h"
#include "tensorhold/value.h"

namespace tensorhold {

using ValueOrError = std::variant<Value, Error>;

// Work that ForkTable and ObjectStore leave to their caller, so that no callback or destructor finds them
// half updated.
struct TableEffects {
  std::vector<std::pair<Promise<Value>, ValueOrError>> completions;
  std::vector<Future<Value>> freed;
};

// Tenths of a second since the store was made. It takes four bytes, because the store keeps millions of
// times.
using Tick = std::uint32_t;

struct Object {
  ObjectId id;
  std::uint32_t forks = 0;
  std::uint32_t names = 0;  // how many of the forks are held for a name
  Tick used = 0;
  std::uint64_t bytes = 0;
  std::uint64_t gpu_bytes = 0;
  std::uint64_t unbudgeted_bytes = 0;

  // A small tensor is kept as its bare dtype, shape and elements, in a quarter of the memory.
  std::variant<std::string, Future<Value>> content;
};

// No I/O, lock or clock.
class ObjectStore {
 public:
  explicit ObjectStore(Time start) : start_(start) {}

  Tick tick(Time now) const;
  Duration since(Tick then, Time now) const;

  Object* find(const ObjectId& id) const;

  // A new object, unfinished and without forks.
  Object& add(const ObjectId& id, Time now);
  void remove(Object& object, TableEffects& out);

  // The result's tensors must be frozen. Does nothing if the object is gone or finished.
  void finish(const ObjectId& id, ValueOrError result, TableEffects& out);

  // Makes a finished object unfinished again.
  void reopen(Object& object, TableEffects& out);

  // Gives a finished object another value, which takes the same memory.
  void replace(Object& object, Hosted value, TableEffects& out);

  // Changes the size that reports give.
  void resize(Object& object, std::uint64_t bytes);

  // Up to `count` hosted objects, from the first after `id` on.
  std::vector<const Object*> hosted_after(const ObjectId& id, std::size_t count) const;

  static Future<Value> value_of(const Object& object);
  static std::string type_of(const Object& object);

  void touch(Object& object, Time now);
  void count_name(Object& object, int change);

  bool is_suspect(const Object& object, Duration leak_after, Time now) const;
  std::uint64_t suspects(Duration leak_after, Time now) const;

  std::size_t size() const { return objects_.size(); }
  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t gpu_bytes() const { return gpu_bytes_; }  // among bytes()
  std::uint64_t unbudgeted_bytes() const { return unbudgeted_bytes_; }

 private:
  void count_idle(const Object& object, int change);
  void uncount_bytes(Object& object);

  Time start_;
  // B-trees, because ids rise: the nodes stay full, and growth never stops the world to rehash.
  absl::btree_map<ObjectId, std::unique_ptr<Object>> objects_;
  absl::btree_map<ObjectId, Promise<Value>> unfinished_;
  absl::btree_set<ObjectId> hosted_;
  absl::btree_map<Tick, std::int64_t> unnamed_by_last_use_;
  std::uint64_t bytes_ = 0;
  std::uint64_t gpu_bytes_ = 0;
  std::uint64_t unbudgeted_bytes_ = 0;
};

// The host memory that keeping a value takes, beyond the storages that a budget has been charged for.
std::uint64_t unbudgeted_bytes_of(const Value& value);

}  // namespace tensorhold
