// Runs registered functions and methods: when their references are ready, and in their turn.
#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "core/async/serial_queue.h"
#include "services/functions/launcher.h"
#include "services/references/references.h"
#include "tensorhold/client.h"
#include "tensorhold/registry.h"

namespace tensorhold {

// Note [Order of calls]
// A call waits in two kinds of line. At admission it joins one for its lease and each of this owner's objects
// that it may change, so that one client's calls keep their order even if an earlier one has to wait for an
// argument. When its references are ready it joins one for each hosted object that it is handed, and leaves
// the first kind. Those are all joined in one step of the loop and in one order, so no two calls can wait for
// each other. An object that arrives as a reference is not handed over, so the function may call its methods.
//
// Confined to the loop.
class Calls {
 public:
  Calls(HostPtr host, References& references, Client client, std::shared_ptr<const Registry> registry);

  Future<Answer> serve(IncomingPtr incoming, const op::Call& call);

  const Registry& registry() const { return *registry_; }
  bool idle() const { return order_.empty() && turns_.empty(); }

 private:
  struct Job;
  using Handed = std::map<ObjectId, Future<Value>>;  // what a function gets itself, and so may change

  Future<Answer> send_back(IncomingPtr incoming, const op::Call& call);
  Future<Value> run(IncomingPtr incoming, const op::Call& call, Future<> given_up);
  Future<> prepare(std::shared_ptr<Job> job, const op::Call& call);
  Future<> await_references(const Job& job, const std::vector<RRef>& refs, bool objects_too);
  Future<> replace_by_values(Job& job, Handed& handed);
  Future<> await(const Job& job, std::vector<Future<>> events);

  std::vector<RRef> unpack_arguments(Job& job, const op::Call& call);
  std::shared_ptr<const Function> find_function(const std::string& name) const;
  std::vector<Permit> join_order(const Job& job, const std::vector<RRef>& refs);
  void join_turns(Job& job, const Handed& objects);

  HostPtr host_;
  References& references_;
  Client client_;
  std::shared_ptr<const Registry> registry_;
  std::shared_ptr<const Launcher> launcher_;
  SerialQueues<std::pair<LeaseId, ObjectId>> order_;
  SerialQueues<const void*> turns_;  // by instance, which several objects may hold
};

}  // namespace tensorhold
