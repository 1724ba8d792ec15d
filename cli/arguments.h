// What the user asked psctl to do.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensorhold/initializer.h"
#include "tensorhold/optimizer.h"
#include "tensorhold/time.h"

namespace tensorhold::cli {

enum class Format : std::uint8_t { kTable, kJson };
enum class Grouping : std::uint8_t { kNone, kHolder, kLine };

// Which rows of a listing to show, and in what order. A field is named by its key or its heading.
struct Selection {
  struct Condition {
    std::string field;
    std::string relation;  // =, !=, <, <=, > or >=
    std::string value;
  };

  std::vector<Condition> conditions;
  std::string sort;
  bool descending = false;
  std::optional<std::size_t> limit;
};

struct Arguments {
  std::string address;  // empty: $TENSORHOLD_ADDR, then the default
  Duration timeout = std::chrono::seconds(5);
  Format format = Format::kTable;
  std::string key_file;  // empty: $TENSORHOLD_KEY_FILE, or none
  Selection selection;

  // up
  int owners = 1;
  std::optional<std::uint16_t> port;
  std::vector<std::string> psd_flags;
  std::string data_dir;

  // describe and alter, which also takes yes
  std::string name;
  std::map<std::string, std::string> changes;  // as written: only the object knows which keys it has

  // rm and leases revoke; refs and leaks take holder too
  std::vector<std::string> names;
  std::string holder;
  bool yes = false;

  // refs and leaks
  Grouping by = Grouping::kNone;
  std::string line;
  std::string owner;

  // top
  Duration interval = std::chrono::seconds(1);
  std::optional<int> count;

  // completion
  std::string shell;

  // bench
  Duration bench_span = std::chrono::seconds(1);
  std::uint64_t bulk_bytes = std::uint64_t{64} << 20;
  bool shared_memory = true;

  // trace
  Duration span = std::chrono::seconds(5);
  std::string file;

  // import and export, which also take name, file and yes
  std::optional<std::string> key;
  std::optional<Optimizer> optimizer;
  std::optional<Initializer> init;
  std::vector<std::string> frozen;  // keys, or patterns as in a shell
  bool table = false;
  bool partial = false;
  bool rows_only = false;
  std::map<std::string, std::string> metadata;

  // checkpoint, backup, restore and keygen, which also take name, names and yes
  std::string tag;
  std::string folder;
  bool replace = false;
  std::string role;
};

}  // namespace tensorhold::cli
