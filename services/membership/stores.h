// A replicated owner's data directory: the last map that it has seen, and a folder for each copy.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "services/checkpoint/data_directory.h"
#include "services/journal/journal.h"

namespace tensorhold {

// A copy's folder.
struct StoreId {
  friend auto operator<=>(const StoreId&, const StoreId&) = default;

  PartitionId partition = 0;
  std::uint64_t copy = 0;
};

// It waits for the disk, and throws what that does. Thread-safe.
class Stores {
 public:
  // The copy that a static member's directory becomes.
  static constexpr std::uint64_t kAdopted = 1;

  // Makes the directory of `journal` if need be, and locks it. Throws kConflict if it is in use. `disk` is
  // for all but the journals.
  Stores(std::shared_ptr<Disk> disk, Journal::Config journal);

  const std::string& path() const { return journal_.directory; }

  std::optional<std::string> read_map() const;
  void write_map(const std::string& text) const;

  // Whose it is, if a static cluster's member has left its files at the top. adopt() moves them into a copy's
  // folder, and goes on from where a crash has left that.
  std::optional<Seat> static_seat() const;
  void adopt(PartitionId partition) const;

  std::set<StoreId> list() const;
  std::shared_ptr<DataDirectory> open(const Seat& seat, std::uint64_t copy) const;  // or makes it
  Journal::Config journal_of(StoreId store, std::uint64_t first_piece_id) const;
  void remove(StoreId store) const;

 private:
  std::string folder() const { return path() + "/" + kPartitionsFolder; }
  std::string path_of(StoreId store) const;

  const std::shared_ptr<Disk> disk_;
  const Journal::Config journal_;
  std::shared_ptr<void> lock_;
};

}  // namespace tensorhold
