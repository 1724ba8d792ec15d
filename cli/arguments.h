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

struct Arguments {
  std::string address;  // empty: $TENSORHOLD_ADDR, then the default
  Duration timeout = std::chrono::seconds(5);
  Format format = Format::kTable;
  std::string key_file;  // empty: $TENSORHOLD_KEY_FILE, or none

  // up
  int owners = 1;
  std::optional<std::uint16_t> port;
  std::vector<std::string> psd_flags;
  std::string data_dir;

  // describe and alter
  std::string name;
  std::map<std::string, std::string> changes;  // as written: only the object knows which keys it has

  // rm and leases revoke
  std::vector<std::string> names;
  std::string holder;
  bool yes = false;

  // refs
  Grouping by = Grouping::kNone;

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

  // checkpoint, backup, restore and keygen, which also take name, names and yes
  std::string tag;
  std::string folder;
  bool replace = false;
  std::string role;
};

}  // namespace tensorhold::cli
