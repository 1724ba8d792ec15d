// The JSON files of checkpoints, data directories and backups. docs/formats.md specifies them.
//
// The readers take any bytes. They throw kConflict for a newer format, and kInvalidArgument for the rest.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/cluster_map.h"
#include "storage/moment.h"
#include "storage/record.h"
#include "transport/message.h"

namespace tensorhold {

inline constexpr int kFormat = 2;

// What stands for a member's name in the seats of a replicated cluster.
std::string name_of_partition(PartitionId partition);

// Which partition of which cluster some data is of. Addresses are no part of it.
struct Seat {
  static Seat of(const ClusterMap& map, MemberIndex member);
  friend bool operator==(const Seat&, const Seat&) = default;

  // A map of these members, with placeholder addresses.
  ClusterMap map() const;
  std::string describe() const;  // "ps-1 of ps-0, ps-1"

  std::vector<std::string> members;  // in the map's order
  MemberIndex member = 0;
};

struct PageFile {
  std::string name;
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;

  // Of a table.
  bool is_later = false;  // its rows take the place of those in earlier pages
  bool has_counts = false;
  Duration older_by{};  // than this checkpoint: add it to the ages in the page
};

struct StoredObject {
  Record record;
  std::vector<PageFile> pages;

  std::uint64_t bytes() const;
};

// What tells one checkpoint from another.
struct Heading {
  std::uint64_t id = 0;
  std::string tag;
  std::string cause;               // "periodic", "journal", "request", "catch-up", "stop" or "backup"
  double time = 0;                 // when it began, in Unix seconds
  std::vector<std::string> names;  // those that were asked for, sorted; none for all

  // The objects whose trained weights have a NaN or Inf in it, sorted. Known once it is written.
  std::vector<std::string> not_finite;
  std::uint64_t memory_limit = 0;  // of the owner that wrote it; 0 if that is not known

  std::uint64_t cut = 0;    // random, and this owner's own; 0 in a backup
  std::uint64_t entry = 0;  // the last one that it reflects
  bool is_joint = false;    // it has a set that spans partitions, and all were cut at one moment
  std::uint64_t common =
      0;  // the id of an earlier one that is kept, since all partitions are known to have it
  std::vector<std::string> uneven;  // the clients whose last pushes some owners may have and others lack
};

struct Manifest {
  Seat seat;
  Heading heading;
  std::vector<StoredObject> objects;
  Moment moment;

  std::uint64_t bytes() const;
};

// What an owner of format 1 left for its next incarnation.
struct CleanStop {
  std::uint64_t checkpoint = 0;  // its id
  Lineage lineage;
};

// Makes a manifest's text piece by piece, so that no more than one object is in memory.
class ManifestWriter {
 public:
  ManifestWriter(const Seat& seat, const Heading& heading, const Moment& moment, TextSink out);

  void add(const StoredObject& object);
  void finish(const std::vector<std::string>& not_finite);

 private:
  TextSink out_;
  const char* separator_ = "\n";
};

std::string to_json(const Seat& seat);
std::string to_json(const Manifest& manifest);

Seat parse_seat(std::string_view json);
Manifest parse_manifest(std::string_view json);
CleanStop parse_clean_stop(std::string_view json);

// Throws kConflict for the format of a later release.
void require_known_format(std::int64_t format);

// Checks only the format number, and accepts a text that has none.
void require_known_format(std::string_view json);

}  // namespace tensorhold
