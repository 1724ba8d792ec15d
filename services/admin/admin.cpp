#include "services/admin/admin.h"

#include "services/admin/reports.h"

namespace tensorhold {

Future<Value> Admin::serve(IncomingPtr incoming, const op::Inspect& inspect) {
  const std::shared_ptr<Executor>& loop = owner_.host->loop;
  if (inspect.topic == report::StatusQuery::kTopic || inspect.topic == report::CheckpointsQuery::kTopic) {
    std::vector<Future<>> looks;
    for (Copy* copy : owner_.copies.all()) looks.push_back(copy->checkpoints().look());
    const Future<> looked = when_all(looks);
    co_await on(loop, looked);
  }
  // After the tasks that earlier requests have queued, so that a report shows all their effects.
  const Future<> caught_up = run_on(*loop, [] {});
  co_await caught_up;
  co_return Reports(owner_).on(*incoming, inspect);
}

Answer Admin::serve(const IncomingPtr& incoming, const op::Revoke& revoke) {
  std::set<Incarnation> named;
  for (const Responder::LeaseInfo& lease : owner_.responder.leases()) {
    const ClientInfo& client = *lease.client;
    if (client.holder == revoke.holder || lease_name(client.lease) == revoke.holder)
      named.insert(client.origin);
  }
  named.erase(incoming->client->origin);  // or the answer could not be given
  for (const Responder::LeaseInfo& lease : owner_.responder.leases()) {
    if (named.contains(lease.client->origin))
      owner_.responder.end(lease.client->lease, LeaseEnd::kRevoked, owner_.effects);
  }
  return {result::Number{named.size()}};
}

MetricsSnapshot Admin::scrape() {
  holdings_.start();
  on_tick(owner_.host->now());
  MetricsSnapshot snapshot = Reports(owner_).metrics();
  snapshot.largest_holdings = holdings_.largest();
  return snapshot;
}

}  // namespace tensorhold
