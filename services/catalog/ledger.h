// The versions of the publications that one partition is home to, and who holds them. See Note [Versions].
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "services/partition/entry.h"

namespace tensorhold {

// A version is retired as soon as it is neither kept nor held. Confined to the loop.
class Ledger {
 public:
  using Version = PublishedVersion;
  using Entries = std::map<std::string, std::vector<Version>>;  // the oldest first
  using Listener = std::function<void(const std::string& name, const Version& retired)>;

  const Entries& entries() const { return entries_; }
  std::span<const Version> versions_of(const std::string& name) const;

  // These give null if there is none.
  const Version* current(const std::string& name) const;
  const Version* find(const ObjectKey& version) const;
  const Version* numbered(const std::string& name, std::uint64_t number) const;

  bool has_pin(Incarnation origin, std::uint64_t pin) const { return pinned_.contains({origin, pin}); }
  bool has_pins_of(Incarnation origin) const;

  // For a head. It is told in the middle of a change, so it must not make another.
  void set_listener(Listener listener) { listener_ = std::move(listener); }

  // For Directory.
  void apply(const std::string& name, const change::Publish& publish);
  void apply(const std::string& name, const change::PinVersion& pin);
  void apply(const std::string& name, const change::UnpinVersion& unpin);
  void apply(const std::string& name, const change::ExpireVersion& expire);
  void end_session(Incarnation origin);
  void unname(const std::string& name);
  void restore(const std::string& name, Version version);

 private:
  using PinKey = std::pair<Incarnation, std::uint64_t>;

  void unpin(PinKey pin);
  void retire_unwanted(const std::string& name);

  Entries entries_;
  std::map<PinKey, std::string> pinned_;  // the name of each pin's version
  Listener listener_;
};

}  // namespace tensorhold
