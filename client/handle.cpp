#include "client/handle.h"

#include "client/scatter.h"
#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_spec.h"
#include "protocol/specs/tunables.h"

namespace tensorhold {

Handle::Handle(Opening opening)
    : holder(std::move(opening.holder)),
      id{std::move(opening.name), opening.opened.generation},
      spec(std::move(opening.opened.spec)),
      created(opening.created),
      home(holder->map().partitions().home_of(id.name)),
      partitions(partitions_of(id.name, spec, holder->map())),
      incarnations_(std::move(opening.opened.incarnations)),
      tunables_(tunables_of(spec)) {
  incarnations_.resize(holder->map().partitions().size());
}

SetSpec Handle::tunables() const {
  if (holder->requester().inherited()) return tunables_of(spec);
  const std::lock_guard lock(mutex_);
  return tunables_;
}

void Handle::configure(const Optimizer::Settings& changes, Timeout timeout) {
  require_not_mirror();
  try {
    SetSpec trial = tunables();
    tune(trial, changes, holder->map());
  } catch (const Error& error) {
    throw invalid_argument("configure '{}': {}", printable(id.name), error.what());
  }

  Scatter scatter;
  holder->requester().run([&] {
    const Time deadline = holder->requester().deadline(timeout);
    std::map<PartitionId, Submission> requests;
    for (const PartitionId partition : partitions)
      requests.emplace(partition, Submission{op::Configure{id_for(partition), changes}, deadline});
    scatter = Scatter(*holder, std::move(requests));
    scatter.end_together(*holder);
    return scatter.finished();
  });
  scatter.check_as_one(holder->map(), home, false);
  const std::lock_guard lock(mutex_);
  tune(tunables_, changes, holder->map());
}

void Handle::require_not_mirror() const {
  if (!spec.is_mirror()) return;
  throw conflict("the {} '{}' is a mirror's copy, which takes no other writes; change its source",
                 spec.noun(), printable(id.name));
}

void Handle::count_rejection(op::CountRejectedPush::Reason reason) const {
  Requester& requester = holder->requester();
  const ContextScope nobodys({.observed = false});
  submit(requester, holder->map().head_of(home),
         {op::CountRejectedPush{reason}, requester.now() + std::chrono::seconds(1)});
}

}  // namespace tensorhold
