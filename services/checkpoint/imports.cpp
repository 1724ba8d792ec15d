#include "services/checkpoint/imports.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "services/checkpoint/staged.h"
#include "services/partition/by_size.h"

namespace tensorhold {

Future<Answer> Imports::serve(IncomingPtr incoming, const op::Import& import) {
  using enum op::Import::Action;
  const LeaseId lease = incoming->client->lease;
  // It is out of the map while a request works on it, so that a failure ends it.
  StagedPtr staged;
  if (auto found = under_way_.extract(lease)) staged = std::move(found.mapped());
  if (import.action == kCreate || import.action == kOverwrite) staged = begin(import);
  if (!staged || staged->object().set.generation != import.set.generation) {
    throw expired(
        "the import was broken off: by an earlier failure, or by the end of a lease or of the owner");
  }

  Future<> done = ready_future();
  if (import.action == kStage) {
    // Like any object, what is kept must leave room for the requests of those who train.
    if (!staged->new_shard()) require_room_for_object(0);
    done = by_size(host_, incoming, Device(), [staged, &import](PayloadReader payload) {
             staged->add(import, std::move(payload));
             return std::monostate();
           }).then([](const auto& added) { added.get(); });
  } else if (import.action == kCheck && staged->new_shard()) {
    parts_.require_not_orphaned(import.set.name, staged->object().home_history);
  } else if (import.action == kApply && staged->new_shard()) {
    done = install(incoming, staged);
  } else if (import.action == kCheck || import.action == kApply) {
    done = in_turn(incoming, staged, import.action == kApply);
  }
  co_await on(host_->loop, done);

  under_way_[lease] = std::move(staged);
  if (import.action == kApply || incoming->abandoned()) on_lease_end(lease);
  co_return Answer();
}

Imports::StagedPtr Imports::begin(const op::Import& import) const {
  if (import.action == op::Import::Action::kOverwrite) {
    op::CreateShard object{import.set, parts_.at(import.set)->spec()};
    object.spec.metadata = import.spec.metadata;
    return std::make_shared<Staged>(host_, std::move(object), nullptr);
  }
  check_name("a name", import.set.name);
  if (!import.spec.table) throw invalid_argument("only a table is created by an import");
  host_->require_own_part(import.set.name, import.spec, false);
  return std::make_shared<Staged>(host_, op::CreateShard{import.set, import.spec, import.home_history},
                                  std::make_shared<TableShard>(import.spec, host_->self, host_->map.size()));
}

// The shard takes the place of the empty one that a creation makes, before anyone can have seen that.
Future<> Imports::install(IncomingPtr incoming, StagedPtr staged) {
  const Future<Answer> written = parts_.write(incoming, staged->object());
  co_await written;
  parts_.table_at(staged->object().set)->shard = staged->new_shard();
  tables_.on_installed(*staged->new_shard());
}

// It does not ask whether its sender still waits: other owners may have applied their shares by then.
Future<> Imports::in_turn(IncomingPtr incoming, StagedPtr staged, bool applies) {
  const ObjectKey& set = staged->object().set;
  const SetSpec& spec = staged->object().spec;
  const std::shared_ptr<ShardStore::Entry> entry = spec.table ? parts_.table_at(set) : parts_.set_at(set);
  const Permit turn = entry->line.join();
  co_await on(host_->loop, turn.ready());
  const auto work = [staged, applies, part = entry->part, shard = entry->shard](const PayloadReader&) {
    const PoolStreams streams;
    if (shard) applies ? staged->apply(*shard) : staged->check(*shard);
    if (part && applies) staged->apply(*part);
    return std::monostate();
  };
  const auto done = by_size(host_, incoming, false, work);
  co_await on(host_->loop, done);
  if (!applies) co_return;

  entry->note_use(host_->now());
  if (entry->shard) tables_.on_installed(*entry->shard);
  if (spec.metadata.empty()) co_return;
  if (entry->part) {
    entry->part->set_metadata(spec.metadata);
  } else {
    entry->shard->set_metadata(spec.metadata);
    entry->table_spec.metadata = spec.metadata;
  }
}

void Imports::on_lease_end(LeaseId lease) {
  // Giving gigabytes back would hold up the loop.
  if (auto ended = under_way_.extract(lease)) host_->workers->post([doomed = std::move(ended.mapped())] {});
}

}  // namespace tensorhold
