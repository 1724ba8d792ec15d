// Serves the requests on names that hold references: bound ones, and publications.
#pragma once

#include "services/catalog/directory.h"
#include "services/partition/waiters.h"
#include "services/references/references.h"

namespace tensorhold {

// Confined to the loop. Each request's operation lives as long as its exchange.
class Names {
 public:
  Names(HostPtr host, References& references, Directory& directory)
      : host_(std::move(host)), references_(references), directory_(directory), waiters_(host_->loop) {}

  Future<Answer> bind(IncomingPtr incoming, const op::Bind& bind);
  Answer lookup(const op::Lookup& lookup);

  Future<Answer> publish(IncomingPtr incoming, const op::Publish& publish);
  Future<Answer> latest(IncomingPtr incoming, const op::Latest& latest);

  // Makes `tensors` the current version, whatever has the name.
  void restore(const Record& record, Dict tensors);

  bool idle() const { return waiters_.empty(); }

 private:
  HostPtr host_;
  References& references_;
  Directory& directory_;
  Waiters waiters_;
};

}  // namespace tensorhold
