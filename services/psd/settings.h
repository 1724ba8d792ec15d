// What psd can be told. One table of settings serves flags, variables and the TOML file alike.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "etcd_options.h"
#include "log.h"
#include "tensorhold/owner.h"

namespace tensorhold::psd {

struct Settings {
  OwnerOptions owner;
  LogLevel log_level = LogLevel::kInfo;
  LogFormat log_format = LogFormat::kText;
  int parent_pid = 0;
  bool in_memory = false;

  // Of a replicated cluster. With them, settings_from() fills in `owner.joining`.
  EtcdOptions etcd;
  std::string cluster;
  Joining joining;
};

struct Setting {
  enum class Kind : std::uint8_t {
    kText,
    kNumber,
    kDuration,
    kSize,
    kSwitch,
    kMembers,
    kList,
    kPath,
    kPaths
  };

  std::string_view name;  // the flag without its dashes
  Kind kind;
  std::string_view placeholder;
  std::string_view fallback;  // the default, as a user would write it; empty if there is none
  std::string_view help;

  // Throws kInvalidArgument for a bad value. Null for `config`, which only leads to other settings.
  void (*apply)(Settings&, const std::string& value);
};

std::span<const Setting> all_settings();

// What one source says of one setting. Only Kind::kPaths has several values.
struct Given {
  std::string origin;  // starts a message: "--threads", "TENSORHOLD_THREADS", "psd.toml:3: threads"
  std::vector<std::string> values;
};

using Source = std::map<std::string_view, Given>;  // by Setting::name

// What `chosen` leaves out takes its default. Throws kInvalidArgument with the origin of a bad value.
Settings settings_from(Source chosen);

}  // namespace tensorhold::psd
