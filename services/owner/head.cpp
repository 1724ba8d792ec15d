#include "services/owner/head.h"

#include <algorithm>

namespace tensorhold {

Head::Head(const HostPtr& host, Config config, References& references, Recovered& recovered)
    : references_(references),
      partition_(host, config.id, std::move(config.listener)),
      sets_(partition_),
      tables_(partition_),
      catalog_(partition_, std::move(config.may_create)),
      publications_(partition_, references),
      installer_(partition_, sets_, tables_, std::bind_front(&Publications::restore, &publications_)),
      checkpoints_(partition_, std::move(config.checkpoints), installer_, std::move(config.log),
                   recovered.rolled_back),
      backups_(partition_, installer_),
      states_(partition_, installer_),
      imports_(partition_, installer_, tables_) {
  // Nobody has a turn yet, so each object is installed at once.
  for (Loaded& object : std::exchange(recovered.objects, {})) installer_.install(std::move(object)).get();
}

void Head::on_lease_end(LeaseId lease, LeaseEnd reason) {
  backups_.on_lease_end(lease);
  states_.on_lease_end(lease);
  imports_.on_lease_end(lease);
  switch (reason) {
    case LeaseEnd::kGoodbye:  // this owner is stopping, and the client stays a worker for the next
      return;
    case LeaseEnd::kExpired:
      return sets_.on_lease_end(lease, "died (its lease expired)");
    case LeaseEnd::kRevoked:
      return sets_.on_lease_end(lease, "had its lease revoked");
    case LeaseEnd::kClosed:
      return sets_.on_lease_end(lease, "closed its client");
  }
}

void Head::on_tick(Time now) {
  sets_.on_tick(now);
  tables_.on_tick(now);
  backups_.on_tick(now);
  checkpoints_.on_tick(now);
}

Time Head::next_tick() const {
  return std::min({sets_.next_tick(), tables_.next_tick(), backups_.next_tick(), checkpoints_.next_tick()});
}

void Head::halt() {
  sets_.halt();
  tables_.halt();
}

bool Head::empty() const {
  return partition_.empty() && sets_.idle() && publications_.idle() && backups_.idle() && states_.idle() &&
         imports_.idle();
}

}  // namespace tensorhold
