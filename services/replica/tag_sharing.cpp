#include "services/replica/tag_sharing.h"

#include <cstring>

namespace tensorhold {
namespace {

constexpr std::size_t kFilePieceBytes = std::size_t{4} << 20;

using Ids = std::vector<std::uint64_t>;

// The oldest first, so that the receiver numbers them in the same order.
std::vector<KeptCheckpoint> offer_of(Copy& copy, Shared shared) {
  const std::vector<KeptCheckpoint>& all = copy.checkpoints().entries();
  std::vector<KeptCheckpoint> offer;
  std::copy_if(all.rbegin(), all.rend(), std::back_inserter(offer), [&](const KeptCheckpoint& kept) {
    if (!kept.heading.tag.empty()) return kept.damage.empty();
    return shared == Shared::kTagsAndCuts && kept.is_cut() && may_be_last_in_common(kept, all);
  });
  return offer;
}

Ids sound_ids_of(Copy& copy) {
  Ids ids;
  for (const KeptCheckpoint& kept : copy.checkpoints().entries()) {
    if (kept.damage.empty()) ids.push_back(kept.heading.id);
  }
  return ids;
}

enum Direction : std::uint8_t { kDown, kUp };

Future<> send_folder(Copy& copy, NextCopy to, Direction direction, std::uint64_t number) {
  const Host& host = *copy.quarters().host;
  to.delivery = 2 * host.random_id() + direction;
  const Future<Checkpoints::Files> listed = copy.checkpoints().files_of(number);
  const Checkpoints::Files files = co_await on(host.loop, listed);
  const Future<Response> begun = to.send(op::Relay::Kind::kNewFolder);
  co_await on(host.loop, begun);
  for (const auto& [name, size] : files) {
    for (std::uint64_t offset = 0; offset < size; offset += kFilePieceBytes) {
      const Future<Tensor> read = copy.checkpoints().read_file(
          number, name, offset, std::min<std::uint64_t>(kFilePieceBytes, size - offset));
      const Tensor piece = co_await on(host.loop, read);
      const Future<Response> sent = to.send(op::Relay::Kind::kFile, offset, payload_of(piece), name);
      co_await on(host.loop, sent);
    }
  }
  const Future<Response> kept = to.send(op::Relay::Kind::kFolder);
  co_await on(host.loop, kept);
}

// Whether `present` lacked any.
Future<bool> send_all_but(Copy& copy, NextCopy to, Direction direction, Shared shared, Ids present) {
  bool lacked_any = false;
  for (const KeptCheckpoint& kept : offer_of(copy, shared)) {
    if (std::ranges::count(present, kept.heading.id) > 0) continue;
    lacked_any = true;
    const Future<> sent = send_folder(copy, to, direction, kept.number);
    try {
      co_await on(copy.quarters().host->loop, sent);
    } catch (const Error& error) {
      if (!error.owner().empty() || !is_damage(error)) throw;  // else it is damaged here, or has gone
    }
  }
  co_return lacked_any;
}

}  // namespace

// A second round passes on what the first has sent, or mends on the receiver what that has found damaged
// there.
Future<> send_tags(Copy& copy, NextCopy to, Shared shared) {
  constexpr int kMostRounds = 3;
  const Host& host = *copy.quarters().host;
  for (int round = 0; round < kMostRounds; ++round) {
    const Ids sound = sound_ids_of(copy);
    std::vector<std::int64_t> ids(sound.begin(), sound.end());
    ids.insert(ids.end(), copy.checkpoints().removed().begin(), copy.checkpoints().removed().end());
    const Future<Response> offered =
        to.send(op::Relay::Kind::kTags, sound.size(), payload_of(Tensor::of(ids)));
    const Response answer = co_await on(host.loop, offered);
    const auto& present = answer.as<result::Numbers>();
    const Future<bool> sent = send_all_but(copy, to, kDown, shared, Ids(present.begin(), present.end()));
    const bool has_sent = co_await on(host.loop, sent);
    if (!has_sent) break;
  }
}

Future<Answer> receive_tags(Copy& copy, op::Relay relay, Tensor payload, std::optional<NextCopy> previous,
                            std::function<Future<>()> pass_on) {
  const Host& host = *copy.quarters().host;
  Checkpoints& checkpoints = copy.checkpoints();
  if (relay.kind != op::Relay::Kind::kTags) {
    const Future<> received =
        relay.kind == op::Relay::Kind::kFolder ? checkpoints.receive_folder(relay.delivery)
        : relay.kind == op::Relay::Kind::kNewFolder
            ? checkpoints.begin_folder(relay.delivery)
            : checkpoints.receive_file(relay.delivery, relay.name, relay.number, payload);
    co_await on(host.loop, received);
    co_return Answer();
  }
  Ids theirs(payload.bytes() / sizeof(std::uint64_t));
  if (relay.number > theirs.size()) throw invalid_argument("a list of tags is too short");
  if (!theirs.empty()) std::memcpy(theirs.data(), payload.data(), theirs.size() * sizeof(std::uint64_t));
  const Future<> removed =
      checkpoints.remove_too(Ids(theirs.begin() + static_cast<std::ptrdiff_t>(relay.number), theirs.end()));
  co_await on(host.loop, removed);
  const Future<> passed_on = pass_on();
  co_await on(host.loop, passed_on);
  if (previous) {
    const Future<bool> sent = send_all_but(copy, *previous, kUp, Shared::kTagsAndCuts, std::move(theirs));
    co_await on(host.loop, sent);
  }
  const Ids sound = sound_ids_of(copy);
  co_return Answer{result::Numbers(sound.begin(), sound.end())};
}

}  // namespace tensorhold
