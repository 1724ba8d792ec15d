#include "services/checkpoint/imports.h"

#include "core/async/coroutine.h"
#include "core/fail.h"
#include "core/text.h"
#include "services/checkpoint/import_share.h"
#include "services/partition/by_size.h"

namespace tensorhold {

Future<Answer> Imports::serve(IncomingPtr incoming, const op::Import& import) {
  using enum op::Import::Action;
  const LeaseId lease = incoming->client->lease;
  // It is out of the map while a request works on it, so that a failure ends it.
  SharePtr share;
  if (auto found = under_way_.extract(lease)) share = std::move(found.mapped());
  if (import.action == kCreate || import.action == kOverwrite) share = begin(import);
  if (!share || share->object().set.generation != import.set.generation) {
    throw expired(
        "the import was broken off: by an earlier failure, or by the end of a lease or of the owner");
  }

  Future<> done = ready_future();
  if (import.action == kStage) {
    // Like any object, what is kept must leave room for the requests of those who train.
    if (!share->new_table()) require_room_for_object(0);
    done = by_size(host_, incoming, Device(), [share, &import](PayloadReader payload) {
             share->add(import, std::move(payload));
             return std::monostate();
           }).then([](const auto& added) { added.get(); });
  } else if (import.action == kCheck && share->new_table()) {
    partition_.shards().require_not_orphaned(import.set.name, share->object().home_history);
  } else if (import.action == kApply && share->new_table()) {
    done = create(incoming, share, import.spec.metadata);
  } else if (import.action == kApply && !share->object().spec.table) {
    done = assign(incoming, share, import.spec.metadata);
  } else if (import.action == kCheck || import.action == kApply) {
    done = check_or_apply(share, import.action == kApply, import.spec.metadata);
  }
  co_await on(host_->loop, done);

  Answer answer;
  if (import.action == kOverwrite) answer.result = WireValue{share->mark()};
  under_way_[lease] = std::move(share);
  if (import.action == kApply || incoming->abandoned()) on_lease_end(lease);
  co_return answer;
}

Imports::SharePtr Imports::begin(const op::Import& import) const {
  if (import.action == op::Import::Action::kOverwrite) {
    op::CreateShard object{import.set, partition_.shards().at(import.set)->spec()};
    return std::make_shared<ImportShare>(partition_, std::move(object), nullptr);
  }
  check_name("a name", import.set.name);
  if (!import.spec.table) throw invalid_argument("only a table is created by an import");
  host_->require_own_shard(partition_.id(), import.set.name, import.spec);
  return std::make_shared<ImportShare>(
      partition_, op::CreateShard{import.set, import.spec, import.home_history},
      std::make_shared<TableShard>(import.spec, partition_.id(), host_->map.partitions().size()));
}

Future<> Imports::create(IncomingPtr incoming, SharePtr share, Metadata metadata) {
  op::CreateShard object = share->object();
  object.spec.metadata = metadata;
  share->new_table()->set_metadata(std::move(metadata));
  const Future<Answer> made = installer_.create(incoming, object, share->new_table());
  co_await on(host_->loop, made);
}

// It does not ask whether its sender still waits, since other partitions may have applied their shares.
Future<> Imports::check_or_apply(SharePtr share, bool applies, Metadata metadata) {
  const ObjectKey& key = share->object().set;
  const SetSpec& spec = share->object().spec;
  const ShardPtr shard = spec.table ? partition_.shards().table_at(key) : partition_.shards().set_at(key);
  const Turn turn = partition_.scheduler().take(*shard);
  co_await turn;
  if (!shard->ready()) throw was_dropped(key.name, spec.noun());
  shard->require_in_step();
  if (mark_of(shard->spec()) != share->mark())
    throw stale("'{}' has been restored meanwhile, or another mirror or import has written to it",
                printable(key.name));
  const Future<> done = run_on(
      *host_->workers, [share, shard, applies] { applies ? share->apply(*shard) : share->check(*shard); });
  co_await on(host_->loop, done);
  if (!applies) co_return;

  partition_.note_use(*shard);
  tables_.plan_sweep(*shard->table);
  if (!metadata.empty()) partition_.commit(*shard, change::SetMetadata{std::move(metadata)});
}

Future<> Imports::assign(IncomingPtr incoming, SharePtr share, Metadata metadata) {
  const op::SetRequest assignment = share->assignment(incoming->lent);
  const Future<Answer> assigned = sets_.serve(incoming, assignment);
  const Answer answer = co_await on(host_->loop, assigned);
  const auto* numbers = std::get_if<result::Numbers>(&answer.result);
  if (numbers != nullptr && numbers->empty()) throw already_closed("the home has not taken the values");
  const ShardPtr shard = partition_.shards().find(assignment.set);
  if (shard && !metadata.empty()) partition_.commit(*shard, change::SetMetadata{std::move(metadata)});
}

void Imports::on_lease_end(LeaseId lease) {
  if (auto ended = under_way_.extract(lease)) host_->free_elsewhere(std::move(ended.mapped()));
}

}  // namespace tensorhold
