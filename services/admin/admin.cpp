#include "services/admin/admin.h"

#include "services/admin/reports.h"

namespace tensorhold {

Future<Value> Admin::serve(IncomingPtr incoming, const op::Inspect& inspect) {
  const std::shared_ptr<Executor>& loop = owner_.host->loop;
  if (inspect.topic == report::StatusQuery::kTopic || inspect.topic == report::CheckpointsQuery::kTopic) {
    const Future<> looked = owner_.head.checkpoints().look();
    co_await on(loop, looked);
  }
  // After the tasks that earlier requests have queued, so that a report shows all their effects.
  const Future<> caught_up = run_on(*loop, [] {});
  co_await caught_up;
  co_return Reports(owner_).on(*incoming, inspect);
}

Answer Admin::serve(const IncomingPtr& incoming, const op::Revoke& revoke) {
  result::Number ended = 0;
  for (const Responder::LeaseInfo& lease : owner_.responder.leases()) {
    const ClientInfo& client = *lease.client;
    if (client.lease == incoming->client->lease) continue;  // or the answer could not be given
    if (client.holder != revoke.holder && lease_name(client.lease) != revoke.holder) continue;
    owner_.responder.end(client.lease, LeaseEnd::kRevoked, owner_.effects);
    ++ended;
  }
  return {ended};
}

MetricsSnapshot Admin::scrape() {
  holdings_.start();
  on_tick(owner_.host->now());
  MetricsSnapshot snapshot = Reports(owner_).metrics();
  snapshot.largest_holdings = holdings_.largest();
  return snapshot;
}

}  // namespace tensorhold
