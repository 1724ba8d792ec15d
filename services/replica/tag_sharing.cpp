#include "services/replica/tag_sharing.h"

#include <cstring>

namespace tensorhold {
namespace {

constexpr std::size_t kFilePieceBytes = std::size_t{4} << 20;

Future<> send_folder(Copy& copy, NextCopy to, std::uint64_t number) {
  const Host& host = *copy.quarters().host;
  const Future<Checkpoints::Files> listed = copy.checkpoints().files_of(number);
  const Checkpoints::Files files = co_await on(host.loop, listed);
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

}  // namespace

Future<> send_tags(Copy& copy, NextCopy to) {
  const Host& host = *copy.quarters().host;
  std::vector<KeptCheckpoint> tagged = copy.checkpoints().entries();
  std::erase_if(tagged, [](const KeptCheckpoint& kept) { return kept.heading.tag.empty(); });
  std::ranges::reverse(tagged);  // so that the receiver numbers them in the same order
  std::vector<std::int64_t> ids;
  ids.reserve(tagged.size());
  for (const KeptCheckpoint& kept : tagged) ids.push_back(static_cast<std::int64_t>(kept.heading.id));

  const Future<Response> offered = to.send(op::Relay::Kind::kTags, 0, payload_of(Tensor::of(ids)));
  const Response lacking = co_await on(host.loop, offered);
  if (lacking.as<result::Numbers>().empty()) co_return;
  for (const KeptCheckpoint& kept : tagged) {
    if (std::ranges::count(lacking.as<result::Numbers>(), kept.heading.id) == 0) continue;
    const Future<> sent = send_folder(copy, to, kept.number);
    try {
      co_await on(host.loop, sent);
    } catch (const Error& error) {
      if (!error.owner().empty() || !is_damage(error)) throw;  // else it is damaged here, or has gone
    }
  }
  const Future<Response> passed_on = to.send(op::Relay::Kind::kTags, 1, payload_of(Tensor::of(ids)));
  co_await on(host.loop, passed_on);
}

Future<Answer> receive_tags(Copy& copy, op::Relay relay, Tensor payload, std::function<Future<>()> pass_on) {
  const Host& host = *copy.quarters().host;
  Checkpoints& checkpoints = copy.checkpoints();
  if (relay.kind != op::Relay::Kind::kTags) {
    const Future<> received = relay.kind == op::Relay::Kind::kFile
                                  ? checkpoints.receive_file(relay.name, relay.number, payload)
                                  : checkpoints.receive_folder();
    co_await on(host.loop, received);
    co_return Answer();
  }
  std::vector<std::uint64_t> ids(payload.bytes() / sizeof(std::uint64_t));
  if (!ids.empty()) std::memcpy(ids.data(), payload.data(), ids.size() * sizeof(std::uint64_t));
  const Future<result::Numbers> compared = checkpoints.keep_tagged(std::move(ids));
  result::Numbers lacking = co_await on(host.loop, compared);
  const Future<> passed_on = lacking.empty() || relay.number != 0 ? pass_on() : ready_future();
  co_await on(host.loop, passed_on);
  co_return Answer{std::move(lacking)};
}

}  // namespace tensorhold
