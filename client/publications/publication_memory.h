// What a client remembers of publications between its calls.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "tensorhold/future.h"

namespace tensorhold {

// Thread-safe.
class PublicationMemory : public std::enable_shared_from_this<PublicationMemory> {
 public:
  // --- The numbers that it has seen ---
  //
  // With them, its next version is news to waiting readers, and the next version is news to it, even if the
  // name was dropped or its home lost everything.

  void note_published(const std::string& name, std::int64_t number);
  void note_read(const std::string& name, std::int64_t number, std::uint64_t epoch);
  std::int64_t highest(const std::string& name) const;  // 0 if there is none

  // In which it last read, if it has read that number or a later one there; else 0.
  std::uint64_t epoch_of(const std::string& name, std::int64_t number) const;

  // --- Its publish_async() calls that are unfinished ---
  //
  // Each takes several requests, so the order of requests does not keep them before the client's later calls.

  // `over` is of a call that comes after last_of().
  void add_call(const std::string& name, int rank, bool is_alone, const Future<>& over);
  Future<> last_of(const std::string& name, int rank) const;

  // Those that wait for no other rank, of one name or of all.
  Future<> calls_alone(const std::optional<std::string>& name = std::nullopt) const;

 private:
  struct Seen {
    std::int64_t highest = 0;
    std::int64_t read = 0;  // the highest in `epoch`
    std::uint64_t epoch = 0;
  };
  struct Unfinished {
    Future<> over;
    bool is_alone = false;
  };

  Seen& seen_of(const std::string& name);

  mutable std::mutex mutex_;
  std::map<std::string, Seen> seen_;
  std::map<std::pair<std::string, int>, Unfinished> calls_;
};

}  // namespace tensorhold
