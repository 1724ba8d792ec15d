#include "services/publications/parts.h"

#include "core/fail.h"
#include "core/text.h"
#include "protocol/specs/set_keys.h"
#include "protocol/versions/patch.h"
#include "services/partition/stored_version.h"

namespace tensorhold {

Future<Journal::Attachment> attach_parts(Partition& partition, Page parts) {
  if (!partition.is_journaled()) return ready_future(Journal::Attachment());
  return run_on(*partition.host()->workers,
                [&partition, parts = std::move(parts)] { return partition.attach(parts); });
}

Future<Answer> Parts::serve(IncomingPtr incoming, const op::StagePart& stage) {
  check_name("a name", stage.version.name);
  const PartitionMap& map = host_->map.partitions();
  const Tensor bytes = bytes_in(std::move(incoming->data));
  if (bytes.size() == 0 || stage.part == kOutlinePart || stage.version.generation == 0 || stage.number < 0 ||
      stage.number > kMaxVersion ||
      partition_of_part(stage.part, map.home_of(stage.version.name), map.size()) != partition_.id())
    throw invalid_argument("it is no part that belongs here");
  bytes.freeze();
  const Page page = {{name_of_part(stage.part), bytes}};
  const Future<Journal::Attachment> attached = attach_parts(partition_, page);
  co_await on(host_->loop, attached);
  incoming->require_wanted(host_->now());
  // A checkpoint stores them, and the outline, as the keys of one record.
  if (const PartStore::Share* share = partition_.parts().find(stage.version);
      share != nullptr && share->parts.size() + 1 >= kMaxKeys)
    throw past_limit("a version has at most {} parts on one partition", kMaxKeys - 1);
  partition_.commit_parts(stage.version, {stage.number, stage.history, page}, attached.get());
  changes_.on_staged(stage.version, stage.part);
  co_return Answer();
}

Future<> Parts::restore(Loaded loaded) {
  const Future<StoredVersion> converted =
      run_on(*host_->workers, [loaded = std::move(loaded), id = partition_.id()]() mutable {
        return StoredVersion::from(std::move(loaded), id);
      });
  const StoredVersion stored = co_await on(host_->loop, converted);
  const Future<Journal::Attachment> attached = attach_parts(partition_, stored.put.parts);
  co_await on(host_->loop, attached);
  partition_.commit_parts(stored.key, stored.put, attached.get());
  if (const std::optional<change::Publish> comeback = stored.comeback())
    partition_.commit(Cause(), ObjectKey{stored.key.name}, *comeback);
}

Future<Answer> Parts::serve(IncomingPtr incoming, const op::ReadPart& request) {
  const Tensor* const found = partition_.parts().find(request.version, request.part);
  if (found == nullptr) throw not_found("this part of the version is not here");
  const Tensor part = *found;
  const std::vector<PartView> views = read_views(bytes_in(std::move(incoming->data)), part.bytes());
  changes_.on_read(request.version, request.part, request.since.has_value());

  const auto steps =
      request.since ? changes_.steps_since(*request.since, request.version, request.part) : std::nullopt;
  if (steps) {
    const Future<> compared = when_all(*steps);
    co_await on(host_->loop, compared);
    const Future<std::optional<Tensor>> made =
        run_on(*host_->workers, [part, views, steps = *steps]() -> std::optional<Tensor> {
          std::vector<Tensor> patches;
          for (const PartChanges::Step& step : steps) {
            if (step.error() != nullptr || !step.get()) return std::nullopt;
            patches.push_back(*step.get());
          }
          return patch_for_views(part, views, patches);
        });
    const Future<> over = completion_of(made);
    co_await on(host_->loop, over);
    // Without the memory for a patch, the whole will do.
    if (made.error() == nullptr && made.get()) {
      Payload patch;
      patch.add(*made.get());
      stats_.patch_bytes += patch.bytes();
      co_return Answer{result::Number{1}, std::move(patch)};
    }
  }
  Payload whole = select_views(part, views);
  stats_.whole_bytes += whole.bytes();
  co_return Answer{result::Number{0}, std::move(whole)};
}

}  // namespace tensorhold
