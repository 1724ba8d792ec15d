#include "client/admin/republishing.h"

#include "client/publications/staging.h"
#include "client/state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "protocol/versions/merging.h"
#include "tensor/copy.h"

namespace tensorhold {
namespace {

// Calls visit(key, tensor) for each of the record's keys that has elements, as soon as its pages are read.
void for_each_stored_key(const Gathered::Part& part, const BytesDone& done,
                         const std::function<void(const std::string&, const Tensor&)>& visit) {
  struct Filling {
    const SetSpec::Key* key = nullptr;
    std::optional<Tensor> flat;
    std::int64_t filled = 0;
  };
  std::map<std::string, Filling> unfinished;
  for (const SetSpec::Key& key : part.stored->record.spec.keys) {
    if (element_count(key.shape) > 0) unfinished[key.name].key = &key;
  }
  for (const PageFile& file : part.stored->pages) {
    for (const Run& run : runs_of(part.folder->read(file))) {
      const auto found = unfinished.find(run.key);
      if (found == unfinished.end()) throw conflict("a page has '{}' once too often", printable(run.key));
      auto& [key, flat, filled] = found->second;
      if (!flat) flat = Tensor::empty({element_count(key->shape)}, key->dtype);
      copy_into(flat->block({run.first}, {run.weights.size()}), run.weights);
      filled += run.weights.size();
      if (filled < flat->size()) continue;
      flat->freeze();
      visit(run.key, flat->reshaped(key->shape));
      unfinished.erase(found);
    }
    done(file.bytes);
  }
  if (!unfinished.empty())
    throw conflict("its pages lack some of '{}'", printable(unfinished.begin()->first));
}

// Format 1 has the published keys themselves, on one owner. This gives their outline, and adds all their
// parts.
Payload lay_out_keys(const Gathered& stored, const ClusterMap& map, const BytesDone& done,
                     std::map<PartId, Payload>& parts) {
  std::map<std::string, Tensor> read;
  for_each_stored_key(stored.parts.front(), done,
                      [&read](const std::string& key, const Tensor& tensor) { read.emplace(key, tensor); });
  const std::vector<SetSpec::Key>& keys = stored.record.spec.keys;
  std::vector<Outline> offers(1);
  for (const SetSpec::Key& key : keys)
    offers[0].keys.push_back({key.name, key.dtype, key.shape, {{Box::all_of(key.shape)}}});
  const VersionPlan plan = merge_offers(offers, {map.partitions().size(), map.min_shard_bytes()});
  const auto piece = [&](std::uint32_t key) { return std::pair(read.at(keys[key].name), keys[key].dtype); };
  for (Payload& part : cut_into_parts(plan.tasks[0], piece))
    parts.emplace(plan.tasks[0].stream.part(parts.size()), std::move(part));
  Payload outline;
  outline.add(to_bytes(plan.outline));
  return outline;
}

Payload stored_outline(const Gathered& stored) {
  Payload outline;
  const auto take = [&outline](const std::string& key, const Tensor& part) {
    if (part_named(key) == kOutlinePart) outline.add(part);
  };
  for (const Gathered::Part& part : stored.parts) {
    if (part.stored->record.committed) for_each_stored_key(part, [](std::uint64_t) {}, take);
  }
  return outline;
}

}  // namespace

void republish(const Client& client, const Gathered& stored, bool replaces, const BytesDone& done) {
  constexpr std::size_t kPartsAtOnce = 4;
  Holder& holder = *state_of(client)->holder;
  const Requester& requester = holder.requester();
  const Record& record = stored.record;
  const PartitionId home = holder.map().partitions().home_of(record.id.name);
  const auto number = static_cast<std::int64_t>(record.version);
  const op::Offer offer{.name = record.id.name,
                        .version = number,
                        .exact = !replaces,
                        .restored_highest = record.published ? record.published->highest : number};

  std::map<PartId, Payload> parts;
  const Payload outline =
      record.published ? stored_outline(stored) : lay_out_keys(stored, holder.map(), done, parts);
  const OpenDraft draft(
      holder, offer.name,
      holder.router().submit(home, {offer, requester.deadline({}), {}, outline}).response.get());
  draft.make_room_for_copies(requester.deadline({})).get();
  const auto send = [&] { draft.stage(std::exchange(parts, {}), requester.deadline({})).get(); };
  const auto take = [&](const std::string& key, const Tensor& part) {
    if (part_named(key) != kOutlinePart) parts[part_named(key)].add(part);
    if (parts.size() == kPartsAtOnce) send();
  };
  for (const Gathered::Part& part : stored.parts) {
    if (record.published) for_each_stored_key(part, done, take);
  }
  send();
  holder.router().submit(home, {op::Publish{draft.version()}, requester.deadline({})}).response.get();
}

}  // namespace tensorhold
