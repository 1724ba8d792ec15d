#include "settings.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <limits>

#include "core/fail.h"
#include "core/io/paths.h"
#include "core/text.h"
#include "etcd.h"
#include "transport/link/address.h"

namespace tensorhold::psd {
namespace {

using Kind = Setting::Kind;
using Text = const std::string&;

constexpr int kMaxThreads = 1024;
constexpr int kMostPartitions = 512;
constexpr int kMostCopies = 16;
constexpr const char* kDefaultOrigin = "default";

std::string lowercase(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

int whole_number(Text text, int least, int most) {
  int number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || end != text.data() + text.size() || number < least || number > most) {
    throw invalid_argument("'{}' is not a whole number from {} to {}", printable(text), least, most);
  }
  return number;
}

// The position of `text` among `words`, whatever its case.
std::size_t choice(Text text, const std::vector<std::string>& words) {
  const auto found = std::ranges::find(words, lowercase(text));
  if (found == words.end()) {
    throw invalid_argument("'{}' is not one of {}{}", printable(text), quoted_list(words),
                           did_you_mean(text, words));
  }
  return static_cast<std::size_t>(found - words.begin());
}

bool truth(Text text) { return choice(text, {"false", "true", "0", "1", "no", "yes", "off", "on"}) % 2 == 1; }

LogLevel log_level(Text text) {
  if (lowercase(text) == "warn") return LogLevel::kWarning;
  return static_cast<LogLevel>(choice(text, {"debug", "info", "warning", "error"}));
}

std::string address(Text text) { return Address::parse(text).to_string(); }

// An unset shell variable must not switch checkpoints or keys off.
std::string path(Text text) {
  if (text.empty()) throw invalid_argument("the path is empty");
  return expand_home(text);
}

Duration period(Text text) {
  const Duration duration = lowercase(text) == "off" ? Duration::zero() : parse_duration(text);
  return duration == Duration::zero() ? kForever : duration;
}

std::vector<Device> devices(Text text) {
  std::vector<Device> listed;
  for (Text name : split_commas(text)) listed.push_back(Device::parse(lowercase(name)));
  return listed;
}

std::vector<EtcdUrl> etcd_urls(Text text) {
  std::vector<EtcdUrl> urls;
  for (Text url : split_commas(text)) urls.push_back(EtcdUrl::parse(url));
  if (urls.empty()) throw invalid_argument("the list of URLs is empty");
  return urls;
}

// It becomes a part of a key in etcd.
std::string cluster_name(Text text) {
  const auto legal = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  if (text.empty() || text.size() > 63 || !std::ranges::all_of(text, legal))
    throw invalid_argument("'{}' is not 1 to 63 letters, digits, '-', '_' or '.'", printable(text));
  return text;
}

std::string any_name(Text text) {
  check_name("the name", text);
  return text;
}

constexpr auto kSettings = std::to_array<Setting>({
    {"config", Kind::kText, "FILE", "", "A TOML file of these settings", nullptr},
    {"name", Kind::kText, "NAME", "ps-0", "This owner's name among the members",
     [](Settings& s, Text text) { s.owner.name = text; }},
    {"listen", Kind::kText, "HOST:PORT", kDefaultAddress, "Where to serve; port 0 takes a free one",
     [](Settings& s, Text text) { s.owner.listen = address(text); }},
    {"members", Kind::kMembers, "NAME=HOST:PORT,...", "",
     "All owners, the same list on each; default: only this one",
     [](Settings& s, Text text) { s.owner.members = parse_members(text); }},
    {"etcd", Kind::kList, "URL,...", "", "Join a replicated cluster, whose map this etcd keeps",
     [](Settings& s, Text text) { s.etcd.urls = etcd_urls(text); }},
    {"cluster", Kind::kText, "NAME", "", "Which cluster in that etcd; its first owner makes it",
     [](Settings& s, Text text) { s.cluster = cluster_name(text); }},
    {"advertise", Kind::kText, "HOST:PORT", "", "Where others reach this owner; default: --listen",
     [](Settings& s, Text text) { s.joining.advertise = address(text); }},
    {"host", Kind::kText, "NAME", "", "A partition's copies go to different ones; default: the host name",
     [](Settings& s, Text text) { s.joining.host = any_name(text); }},
    {"partitions", Kind::kNumber, "N", "12", "Of a new cluster; about four for each owner that it may get",
     [](Settings& s, Text text) { s.joining.partitions = whole_number(text, 1, kMostPartitions); }},
    {"copies", Kind::kNumber, "N", "2", "Of each partition of a new cluster; psctl copies changes it",
     [](Settings& s, Text text) { s.joining.copies = whole_number(text, 1, kMostCopies); }},
    {"min-copies", Kind::kNumber, "N", "1", "A new cluster's partitions wait while they have fewer",
     [](Settings& s, Text text) { s.joining.min_copies = whole_number(text, 1, kMostCopies); }},
    {"replace-after", Kind::kDuration, "TIME", "30s", "Then a missing owner's copies are made elsewhere",
     [](Settings& s, Text text) { s.joining.replace_after = parse_duration(text); }},
    {"etcd-ca", Kind::kPath, "FILE", "", "Who signed etcd's certificate; default: the system's authorities",
     [](Settings& s, Text text) { s.etcd.ca_file = path(text); }},
    {"etcd-cert", Kind::kPath, "FILE", "", "The certificate that this owner shows to etcd",
     [](Settings& s, Text text) { s.etcd.cert_file = path(text); }},
    {"etcd-key", Kind::kPath, "FILE", "", "The private key of that certificate",
     [](Settings& s, Text text) { s.etcd.key_file = path(text); }},
    {"etcd-user", Kind::kText, "NAME", "", "The user that this owner logs in to etcd as",
     [](Settings& s, Text text) { s.etcd.user = any_name(text); }},
    {"etcd-password-file", Kind::kPath, "FILE", "", "A file with that user's password",
     [](Settings& s, Text text) { s.etcd.password_file = path(text); }},
    {"metrics-listen", Kind::kText, "HOST:PORT|off", "127.0.0.1:9420",
     "Where to serve /metrics, /healthz and /readyz",
     [](Settings& s, Text text) { s.owner.metrics_listen = lowercase(text) == "off" ? "" : address(text); }},
    {"data-dir", Kind::kPath, "DIR", "", "Where the journal and the checkpoints go; default: NAME.psd",
     [](Settings& s, Text text) { s.owner.data_dir = path(text); }},
    {"in-memory", Kind::kSwitch, "", "", "Keep nothing on a disk, so that a restart loses every object",
     [](Settings& s, Text text) { s.in_memory = truth(text); }},
    {"journal", Kind::kText, "write|sync|off", "write", "write outlasts a kill, and sync a power cut too",
     [](Settings& s, Text text) {
       s.owner.journal = static_cast<JournalMode>(choice(text, {"write", "sync", "off"}));
     }},
    {"checkpoint-every", Kind::kDuration, "TIME|off", "5m", "From the end of one checkpoint to the next",
     [](Settings& s, Text text) { s.owner.checkpoint_every = period(text); }},
    {"keep-checkpoints", Kind::kNumber, "N", "3", "How many to keep, beside the tagged ones",
     [](Settings& s, Text text) { s.owner.keep_checkpoints = whole_number(text, 1, 1000); }},
    {"max-memory", Kind::kSize, "SIZE", "",
     "For objects, requests and replies; default: 90% of what there is",
     [](Settings& s, Text text) { s.owner.max_memory = parse_bytes(text); }},
    {"leak-after", Kind::kDuration, "TIME", "10m", "A reference idle for this long is a leak suspect",
     [](Settings& s, Text text) { s.owner.leak_after = parse_duration(text); }},
    {"lease-ttl", Kind::kDuration, "TIME", "10s", "How long peers keep what this owner holds if it dies",
     [](Settings& s, Text text) { s.owner.lease_ttl = parse_duration(text); }},
    {"threads", Kind::kNumber, "N", "0",
     "Workers for kernels and functions, and I/O threads; 0 is one per core",
     [](Settings& s, Text text) { s.owner.threads = whole_number(text, 0, kMaxThreads); }},
    {"devices", Kind::kList, "cuda:0,...", "", "GPUs that objects may be kept on; default: none",
     [](Settings& s, Text text) { s.owner.devices = devices(text); }},
    {"max-device-memory", Kind::kSize, "SIZE", "0", "The most that tensors may take on each GPU; 0 is all",
     [](Settings& s, Text text) { s.owner.max_device_memory = parse_bytes(text); }},
    {"plugin", Kind::kPaths, "LIB.so", "", "A library of functions and classes; may be repeated",
     [](Settings& s, Text text) { s.owner.plugins.push_back(text); }},
    {"key-file", Kind::kPath, "FILE", "", "The owner.key from psctl keygen",
     [](Settings& s, Text text) { s.owner.key_file = path(text); }},
    {"authorized-keys", Kind::kPath, "FILE", "", "Who may connect, and in which role; SIGHUP reads it again",
     [](Settings& s, Text text) { s.owner.authorized_keys = path(text); }},
    {"insecure", Kind::kSwitch, "", "",
     "Allow an address beyond loopback without keys, where anyone can read and write",
     [](Settings& s, Text text) { s.owner.insecure = truth(text); }},
    {"no-shared-memory", Kind::kSwitch, "", "", "Use TCP for everything, also with processes on this host",
     [](Settings& s, Text text) { s.owner.shared_memory = !truth(text); }},
    {"log-level", Kind::kText, "LEVEL", "info", "debug, info, warning or error",
     [](Settings& s, Text text) { s.log_level = log_level(text); }},
    {"log-format", Kind::kText, "text|json", "text", "How log lines are written to stderr",
     [](Settings& s, Text text) { s.log_format = static_cast<LogFormat>(choice(text, {"text", "json"})); }},
    {"parent-pid", Kind::kNumber, "PID", "", "Stop when this process ends",
     [](Settings& s, Text text) { s.parent_pid = whole_number(text, 1, std::numeric_limits<int>::max()); }},
});

bool is_given(const Source& chosen, std::string_view name) {
  const auto given = chosen.find(name);
  return given != chosen.end() && given->second.origin != kDefaultOrigin;
}

// Whoever sets one of these counts on the disk, and --in-memory may be there by mistake.
void refuse_beside_in_memory(const Source& chosen, std::string_view name) {
  if (!is_given(chosen, name)) return;
  throw invalid_argument(
      "{}: with {} there is no --data-dir, so nothing would be saved; give one or the other",
      chosen.at(name).origin, chosen.at("in-memory").origin);
}

void refuse_without(const Source& chosen, std::string_view name, std::string_view needed) {
  if (is_given(chosen, name) && !is_given(chosen, needed))
    throw invalid_argument("{}: it needs --{} too", chosen.at(name).origin, needed);
}

void check_etcd_security(const Settings& settings, const Source& chosen) {
  for (const EtcdUrl& url : settings.etcd.urls) {
    if (url.tls) continue;
    for (const std::string_view name : {"etcd-ca", "etcd-cert"}) {
      if (!is_given(chosen, name)) continue;
      throw invalid_argument("{}: {} would not use it; write https://", chosen.at(name).origin,
                             url.to_string());
    }
    if (settings.owner.key_file.empty() || url.is_loopback()) continue;
    throw invalid_argument(
        "{}: a cluster with keys needs https:// to an etcd beyond loopback, since whoever can write to etcd "
        "decides where the data goes; {} has no TLS",
        chosen.at("etcd").origin, url.to_string());
  }
}

// Empty for a static cluster.
std::optional<Joining> joining_from(const Settings& settings, const Source& chosen) {
  for (const std::string_view name :
       {"cluster", "advertise", "host", "partitions", "copies", "min-copies", "replace-after", "etcd-ca",
        "etcd-cert", "etcd-key", "etcd-user", "etcd-password-file"}) {
    refuse_without(chosen, name, "etcd");
  }
  if (!is_given(chosen, "etcd")) return std::nullopt;
  if (is_given(chosen, "members")) {
    throw invalid_argument("{}: with {} the members are those that join; give one or the other",
                           chosen.at("members").origin, chosen.at("etcd").origin);
  }
  refuse_without(chosen, "etcd", "cluster");
  for (const auto& [one, other] : {std::pair("etcd-cert", "etcd-key"), {"etcd-user", "etcd-password-file"}}) {
    refuse_without(chosen, one, other);
    refuse_without(chosen, other, one);
  }
  Joining joining = settings.joining;
  if (joining.min_copies > joining.copies) {
    throw invalid_argument("{}: {} is more than the {} of --copies, so no partition would ever answer",
                           chosen.at("min-copies").origin, joining.min_copies, joining.copies);
  }
  check_etcd_security(settings, chosen);
  joining.store = open_etcd(settings.etcd, settings.cluster);
  return joining;
}

}  // namespace

std::span<const Setting> all_settings() { return kSettings; }

Settings settings_from(Source chosen) {
  Settings settings;
  for (const Setting& setting : kSettings) {
    if (!setting.fallback.empty()) {
      chosen.insert({setting.name, {kDefaultOrigin, {std::string(setting.fallback)}}});
    }
    const auto given = chosen.find(setting.name);
    if (given == chosen.end() || setting.apply == nullptr) continue;
    try {
      for (Text value : given->second.values) setting.apply(settings, value);
    } catch (const Error& error) {
      throw invalid_argument("{}: {}", given->second.origin, error.what());
    }
  }
  OwnerOptions& owner = settings.owner;
  if (settings.in_memory) {
    refuse_beside_in_memory(chosen, "data-dir");
    refuse_beside_in_memory(chosen, "keep-checkpoints");
    if (owner.checkpoint_every != kForever) refuse_beside_in_memory(chosen, "checkpoint-every");
    if (owner.journal != JournalMode::kOff) refuse_beside_in_memory(chosen, "journal");
  } else if (owner.data_dir.empty()) {
    if (owner.name.find('/') != std::string::npos)
      throw invalid_argument("the name '{}' has a slash, so give a --data-dir", printable(owner.name));
    owner.data_dir = "./" + owner.name + ".psd";
  }
  owner.joining = joining_from(settings, chosen);
  return settings;
}

}  // namespace tensorhold::psd
