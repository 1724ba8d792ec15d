// The parts of parameter sets that one owner holds, by name and generation.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/turns.h"
#include "services/params/host.h"
#include "services/params/part.h"
#include "transport/exchange.h"

namespace tensorhold {

// Confined to the loop. Requests on one part take turns in the order admitted; large ones take theirs on
// a worker. Each request's operation lives as long as its exchange.
class PartStore {
 public:
  static constexpr std::size_t kMaxParts = std::size_t{1} << 20;

  struct Entry {
    std::shared_ptr<Part> part;  // null while it is being written
    Line line;
    std::string creator;
    Time used;
  };
  using Entries = std::map<SetId, std::shared_ptr<Entry>>;

  explicit PartStore(HostPtr host) : host_(std::move(host)) {}

  Future<Answer> write(ExchangePtr exchange, const op::Write& write);
  Future<Answer> access(ExchangePtr exchange, const op::Access& access);
  Future<Answer> configure(ExchangePtr exchange, const op::Configure& configure);
  result::Numbers survey(const std::string& name) const;
  void remove(const SetId& set) { entries_.erase(set); }

  // Throws kNotFound.
  const std::shared_ptr<Entry>& at(const SetId& set) const;

  const Entries& entries() const { return entries_; }

 private:
  HostPtr host_;
  Entries entries_;
};

}  // namespace tensorhold
