// The client's side of a cluster's copies: looking at them, and having them moved.
#include "client/admin/inspection.h"
#include "client/state.h"
#include "core/fail.h"

namespace tensorhold {
namespace {

// So long an owner that has just died may hold up a call.
constexpr Duration kLongestWaitForOne = std::chrono::seconds(2);

// Any owner can change the map, and each change means the same if it is made twice.
void rearrange(Holder& holder, const op::Rearrange& request, Timeout timeout) {
  Requester& requester = holder.requester();
  const Time deadline = requester.deadline(timeout);
  for (std::size_t turn = 0;; ++turn) {
    try {
      requester.run([&] {
        return submit(requester, holder.map().running_in_turn(turn), {request, deadline}).response;
      });
      return;
    } catch (const Error& error) {
      if (error.code() != Code::kOwnerLost || turn >= holder.map().size()) throw;
    }
  }
}

// Of the owners that answer. Throws if none does, or one of a static cluster does not.
std::vector<report::Partitions> gather_maps(Holder& holder, const std::vector<MemberIndex>& owners,
                                            Time deadline) {
  Requester& requester = holder.requester();
  const bool needs_all = !holder.map().is_replicated();
  const Duration left = until(deadline, requester.now());
  std::vector<Future<Value>> asked;
  requester.run([&] {
    for (const MemberIndex owner : owners)
      asked.push_back(ask_for_report(holder, owner, report::PartitionsQuery(),
                                     needs_all ? left : std::min(left, kLongestWaitForOne))
                          .reply);
    return when_all(asked);
  });
  std::vector<report::Partitions> maps;
  for (const Future<Value>& reply : asked) {
    const bool is_last_hope = maps.empty() && &reply == &asked.back();
    if (reply.error() == nullptr || needs_all || is_last_hope)
      maps.push_back(PendingReport<report::PartitionsQuery>{reply}.get());
  }
  return maps;
}

// The client's own map may be old, and have the wrong owners as down. Their silence makes it ask for a newer
// one.
std::vector<report::Partitions> gather_maps(Holder& holder, Time deadline) {
  for (;;) {
    const std::vector<MemberIndex> owners = holder.map().running();
    try {
      return gather_maps(holder, owners, deadline);
    } catch (const Error&) {
      if (holder.map().running() == owners) throw;
    }
  }
}

}  // namespace

std::vector<PartitionInfo> Client::partitions(Timeout timeout) const {
  Holder& holder = *state_->holder;
  std::vector<report::Partitions> maps = gather_maps(holder, holder.requester().deadline(timeout));
  std::ranges::stable_sort(maps, {}, &report::Partitions::version);
  std::vector<PartitionInfo> all(holder.map().partitions().size());
  for (const report::Partitions& map : maps) {
    for (const report::PartitionRow& row : map.partitions) {
      PartitionInfo& info = all.at(static_cast<std::size_t>(row.partition));
      info = {.partition = static_cast<int>(row.partition),
              .head = row.head.value_or(""),
              .copies = row.copies,
              .wanted = row.wanted,
              .epoch = row.epoch,
              .bytes = std::max(info.bytes, static_cast<std::int64_t>(row.bytes.value_or(0))),
              .state = row.state};
    }
  }
  return all;
}

void Client::drain(const std::string& owner, bool force, Timeout timeout) const {
  rearrange(*state_->holder, {.action = op::Rearrange::Action::kDrain, .owner = owner, .force = force},
            timeout);
}

void Client::set_copies(int copies, Timeout timeout) const {
  rearrange(*state_->holder, {.action = op::Rearrange::Action::kSetCopies, .number = copies}, timeout);
}

void Client::recover_partition(int partition, Timeout timeout) const {
  rearrange(*state_->holder, {.action = op::Rearrange::Action::kRecover, .number = partition}, timeout);
}

}  // namespace tensorhold
