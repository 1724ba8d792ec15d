#include "client/admin/republishing.h"

#include <deque>

#include "client/publications/publishing.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/text.h"
#include "protocol/versions/outline.h"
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
      if ((filled += run.weights.size()) < flat->size()) continue;
      flat->freeze();
      visit(run.key, flat->reshaped(key->shape));
      unfinished.erase(found);
    }
    done(file.bytes);
  }
  if (!unfinished.empty())
    throw conflict("its pages lack some of '{}'", printable(unfinished.begin()->first));
}

// Format 1 has the published keys themselves, on one owner.
void republish_keys(const Client& client, const Gathered& stored, const BytesDone& done) {
  std::map<std::string, Tensor> read;
  for_each_stored_key(stored.parts.front(), done,
                      [&read](const std::string& key, const Tensor& tensor) { read.emplace(key, tensor); });
  Tensors tensors;
  for (const SetSpec::Key& key : stored.record.spec.keys)
    tensors.emplace_back(key.name,
                         read.contains(key.name) ? read.at(key.name) : Tensor::empty(key.shape, key.dtype));
  client.publish(stored.record.id.name, tensors, {.version = stored.record.version});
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

void republish(const Client& client, const Gathered& stored, std::int64_t highest, const BytesDone& done) {
  constexpr std::size_t kPartsUnderWay = 4;
  if (!stored.record.published) return republish_keys(client, stored, done);
  Holder& holder = *state_of(client)->holder;
  const Requester& requester = holder.requester();
  const std::string& name = stored.record.id.name;
  const PartitionId home = holder.map().partitions().home_of(name);
  const PublishedVersion& version = *stored.record.published;
  const op::Offer offer{.name = name,
                        .version = version.number,
                        .exact = true,
                        .restored_highest = std::max(highest, version.highest)};
  const OpenDraft draft(name, holder.router()
                                  .submit(home, {offer, requester.deadline({}), {}, stored_outline(stored)})
                                  .response.get());

  std::deque<Future<Response>> sent;
  const auto stage = [&](const std::string& key, const Tensor& part) {
    if (part_named(key) == kOutlinePart) return;
    Payload bytes;
    bytes.add(part);
    sent.push_back(draft.stage(holder, part_named(key), std::move(bytes), requester.deadline({})));
    for (; sent.size() > kPartsUnderWay; sent.pop_front()) sent.front().get();
  };
  for (const Gathered::Part& part : stored.parts) for_each_stored_key(part, done, stage);
  for (const Future<Response>& each : sent) each.get();
  holder.router().submit(home, {op::Publish{draft.version}, requester.deadline({})}).response.get();
}

}  // namespace tensorhold
