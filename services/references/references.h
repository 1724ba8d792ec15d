// Serves the requests about references, by driving the fork table.
#pragma once

#include <memory>
#include <vector>

#include "core/memory_budget.h"
#include "rref/holder/holder.h"
#include "rref/owner/fork_table.h"
#include "services/partition/host.h"

namespace tensorhold {

// Confined to the loop.
class References {
 public:
  // `requester` is for the references that this owner holds on others.
  References(HostPtr host, std::shared_ptr<Requester> requester);

  const std::shared_ptr<Holder>& holder() const { return holder_; }
  const ForkTable& table() const { return table_; }

  void on_lease_start(const ClientInfo& client) { table_.on_lease_start(client); }
  void on_lease_end(const ClientInfo& client, Reclaim reason) { table_.on_lease_end(client, reason); }
  void raise_watermark(Incarnation origin, RequestId request);
  void on_tick(Time now);

  Future<Answer> serve(IncomingPtr incoming, const op::Put& put);
  Future<Answer> serve(IncomingPtr incoming, const op::Fetch& fetch);
  Future<Answer> serve(IncomingPtr incoming, const op::Fork& fork);
  Answer serve(const IncomingPtr& incoming, const op::Drop& drop);
  Answer serve(const IncomingPtr& incoming, const op::Share& share);
  Answer serve(const IncomingPtr& incoming, const op::Adopt& adopt);

  // Makes the object of this request, and fills it with the result of `produce(freed)`. `freed`
  // completes early if the object loses its last fork first.
  using Producer = std::function<Future<Value>(const Future<>& freed)>;
  Future<Answer> create(IncomingPtr incoming, Producer produce);

  // This owner's own fork of a reference in a request; it may not be confirmed yet.
  RRef import(const IncomingRequest& incoming, const WireRef& ref, const std::string& name = {});

  // A reply with `value`, whose tensors are frozen. It pins the references; see Note [Pins].
  Answer answer_with(const Value& value) const;

 private:
  class Local;

  Future<Value> stored(IncomingPtr incoming, const op::Put& put);
  RRef own_fork(const WireRef& own, const Future<Value>& created);
  void apply();

  HostPtr host_;
  std::shared_ptr<Holder> holder_;
  ForkTable table_;
  TableEffects effects_;
  ObjectId last_listed_;  // by LocalObjects::next_hosted()
  Charge charge_;         // for the table, and for what its objects hold beside budgeted tensors
};

// What is sent, or passed by value, for a finished object: its value, or the copy that its class makes.
Future<Value> contents_of(const Future<Value>& value);

// `error` as the caller of `incoming` should hear it: saying where it arose, unless it does already.
Error attribute(const Error& error, const IncomingRequest& incoming, const std::string& owner);

}  // namespace tensorhold
