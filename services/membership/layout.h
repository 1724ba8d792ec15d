// A replicated cluster's map: its owners, and which of them have each partition. docs/formats.md specifies
// it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transport/roster.h"

namespace tensorhold {

// One copy of a partition, as the map lists it.
struct Listing {
  enum class State : std::uint8_t {
    kRunning,
    kRestarted,  // its process has ended, and its disk may be complete
    kDoubtful,   // its disk ends with `entry`, and may lack what it had confirmed
    kMissing,    // its owner has nothing of it
    kAccepted,   // it is to go on from what it has, in a new history
    kUnborn,     // it is to begin empty, since the cluster is new
  };
  friend bool operator==(const Listing&, const Listing&) = default;

  bool is_running() const { return state == State::kRunning; }

  MemberIndex owner = 0;
  std::uint64_t copy = 0;  // random; it names the copy's folder
  State state = State::kRunning;
  std::uint64_t entry = 0;
};

// Note [Chains]
// Clients talk to the first copy, the head. Each copy passes every entry on, and confirms it once it has
// applied it and the next copy has confirmed. So each listed copy has all that was answered, and a prefix of
// the one before it. Any of them can take over, and no log is ever compared or cut back.
//
// A copy takes parcels only in its current epoch, and every change of the list raises that. The list changes
// by compare-and-swap, in three ways:
//
//   delete    Any listed copy may take others out, or itself.
//   append    The tail adds a newcomer that has all that is confirmed, and for which it is already waiting.
//   reorder   The head stops, and waits until all is confirmed, so that all copies are equal.
//
// A swap that has failed may still land. So whoever has proposed one of the last two goes on waiting, or
// stays stopped, until it sees a higher epoch, and raises the epoch itself if it has changed its mind.
struct Chain {
  friend bool operator==(const Chain&, const Chain&) = default;

  const Listing* find(MemberIndex owner) const {
    const auto found = std::ranges::find(copies, owner, &Listing::owner);
    return found != copies.end() ? &*found : nullptr;
  }
  bool wants(MemberIndex owner) const { return std::ranges::count(wanted, owner) > 0; }
  bool has_all_wanted() const {
    return !wanted.empty() &&
           std::ranges::all_of(wanted, [this](MemberIndex owner) { return find(owner) != nullptr; });
  }

  // These begin a new epoch. Those that the second leaves out become former copies.
  void relist(std::vector<Listing> listed);
  void shrink_to(std::vector<Listing> listed);

  std::uint64_t epoch = 1;
  std::uint64_t tenure = 0;         // the epoch in which its head became that
  std::vector<Listing> copies;      // never empty
  std::vector<Listing> former;      // the newest first. Their folders stay until the chain is full again
  std::vector<MemberIndex> wanted;  // the head first
  bool has_failed_over = false;     // its last head did not go by itself
  bool is_pinned = false;           // its head has names that hold references, and stays
};

struct Layout {
  struct Owner {
    friend bool operator==(const Owner&, const Owner&) = default;
    bool is_up() const { return !is_down && !has_left; }

    std::string name;
    std::string address;
    std::string host;
    Incarnation incarnation = 0;  // 0 until it has joined
    bool is_down = false;
    bool is_draining = false;
    bool is_forced = false;  // its drain does not wait for references
    bool has_left = false;
  };
  friend bool operator==(const Layout&, const Layout&) = default;

  View view() const;
  std::size_t running_copies(const Chain& chain) const;
  std::string_view state_of(const Chain& chain) const;  // as in PartitionInfo
  bool lists(MemberIndex owner) const;                  // in any chain

  // Takes an owner out that no chain lists.
  void remove(MemberIndex owner);

  std::uint64_t cluster = 0;
  std::uint64_t version = 0;
  std::size_t copies = 0;
  std::size_t min_copies = 0;
  bool is_durable = false;
  std::vector<std::string> seats;  // the partitions' names in stored data
  std::vector<Owner> owners;       // by index
  std::vector<Chain> chains;
};

std::string to_json(const Layout& layout);

// Takes any text. Throws kConflict for a newer format, and kInvalidArgument for the rest.
Layout parse_layout(std::string_view text);

}  // namespace tensorhold
