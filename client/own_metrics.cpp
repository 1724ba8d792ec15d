#include "client/own_metrics.h"

#include <algorithm>
#include <functional>

#include "core/fail.h"
#include "tensorhold/client.h"
#include "tensorhold/version.h"
#include "transport/metrics/page.h"

namespace tensorhold {
namespace {

constexpr std::size_t kMostLines = 20;

std::string page_of(Holder& holder) {
  const Requester& requester = holder.requester();
  const Holder::Counters& now = holder.counters();
  MetricsPage page;
  page.gauge("client_info", "Always 1; the labels name the client and its version.")
      .add(1, {{"holder", requester.config().hello.holder}, {"version", kVersion}});
  page.gauge("client_active_calls", "Requests that have not been answered yet.")
      .add(requester.pending_count());
  page.gauge("leases", "Owners on which this client has a lease.").add(requester.lease_count());
  page.gauge("rref_forks", "References that this client holds.").add(now.forks.load());
  page.gauge("rref_pending_users", "Forks that are not confirmed yet.").add(now.pending_users.load());
  page.gauge("rref_pending_children", "References passed on, and pinned until the new fork is confirmed.")
      .add(now.pending_children.load());
  page.gauge("rref_pending_futures", "Results that wait for the references in them to be confirmed.")
      .add(now.pending_futures.load());

  std::vector<HeldAtClose> lines;
  for (const auto& [site, count] : holder.held_by_site()) lines.push_back({site, count});
  std::ranges::stable_sort(lines, std::greater(), &HeldAtClose::count);
  lines.resize(std::min(lines.size(), kMostLines));
  page.gauge("rref_held_forks", "References by the source line that made them, for the lines with the most.");
  for (const auto& [site, count] : lines) page.add(count, {{"line", site}});
  return page.text();
}

}  // namespace

std::string OwnMetrics::serve(const std::string& listen, const std::shared_ptr<Holder>& holder) {
  holder->requester().require_open();  // before the lock, which a child must not take
  const Address address = Address::parse(listen).resolved();
  const std::lock_guard lock(mutex_);
  if (port_) throw conflict("this client's metrics are served already, at {}", port_->url());
  const MetricsPort::Source source{[holder] { return page_of(*holder); },
                                   [holder] { return !holder->requester().closed(); }};
  return port_.emplace(address, source).url();
}

void OwnMetrics::stop() {
  const std::lock_guard lock(mutex_);
  port_.reset();
}

}  // namespace tensorhold
