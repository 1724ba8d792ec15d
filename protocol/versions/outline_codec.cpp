#include <cstring>

#include "protocol/codec/fields.h"
#include "protocol/versions/outline.capnp.h"
#include "protocol/versions/outline.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using codec::array;
using codec::count;
using codec::each;
using codec::fill;
using codec::numbers;
using codec::text;

capnp::Data::Reader as_data(const std::string& bytes) {
  return {reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()};
}

std::string from_data(capnp::Data::Reader bytes) { return {bytes.begin(), bytes.end()}; }

template <class Root, class F>
Tensor frozen_message(F build) {
  std::vector<std::uint8_t> bytes;
  codec::serialize<Root>(bytes, build);
  Tensor frozen = Tensor::of(bytes);
  frozen.freeze();
  return frozen;
}

// Storage is aligned for words, and so are the parts in it.
std::span<const std::uint64_t> words_of(const Tensor& bytes) {
  return {reinterpret_cast<const std::uint64_t*>(bytes.data()), bytes.bytes() / sizeof(std::uint64_t)};
}

void write_stream(wire::Outline::Stream::Builder to, const Outline::Stream& stream) {
  to.setRank(stream.rank);
  to.setBytes(stream.bytes);
  to.setPartBytes(stream.part_bytes);
}

Outline::Stream read_stream(wire::Outline::Stream::Reader from) {
  constexpr std::uint64_t kLongest = std::uint64_t{1} << 56;
  const Outline::Stream stream{from.getRank(), from.getBytes(), from.getPartBytes()};
  if (stream.part_bytes == 0 || stream.part_bytes % Payload::kAlignment != 0 ||
      stream.part_bytes > kLongest || stream.bytes > kLongest || stream.parts() >= kRankOfTheHome)
    throw invalid_argument("a version's parts are of an impossible size");
  return stream;
}

void write_outline_key(wire::Outline::Key::Builder to, const Outline::Key& key) {
  to.setName(text(key.name));
  to.setDtype(codec::byte(key.dtype));
  to.setShape(array(key.shape));
  if (key.tied_to) to.setTiedTo(static_cast<std::int32_t>(*key.tied_to));
  fill(to.initPieces(count(key.pieces)), key.pieces, [&key](auto item, const Outline::Piece& piece) {
    item.setStream(piece.stream);
    item.setAt(piece.at);
    if (piece.box.extent == key.shape) return;
    item.setOffset(array(piece.box.offset));
    item.setExtent(array(piece.box.extent));
  });
}

Outline::Key read_outline_key(wire::Outline::Key::Reader from, std::size_t place) {
  Outline::Key key{text(from.getName()), codec::dtype(from.getDtype()), numbers(from.getShape())};
  element_count(key.shape);
  if (from.getTiedTo() >= 0) key.tied_to = from.getTiedTo();
  if (key.tied_to >= place) throw invalid_argument("a key is tied to none before it");
  key.pieces = each(from.getPieces(), [&key](auto item) {
    Box box =
        item.hasExtent() ? Box{numbers(item.getOffset()), numbers(item.getExtent())} : Box::all_of(key.shape);
    if (!box.lies_in(key.shape)) throw invalid_argument("a piece lies outside its tensor");
    return Outline::Piece{std::move(box), item.getStream(), item.getAt()};
  });
  return key;
}

Outline read_any_outline(const Tensor& bytes, std::size_t most_keys) {
  return codec::parse<wire::Outline>(words_of(bytes), [most_keys](wire::Outline::Reader from) {
    const auto extra = [](auto item) { return std::pair(text(item.getName()), from_data(item.getValue())); };
    Outline outline{.streams = each(from.getStreams(), read_stream),
                    .extras = each(from.getExtras(), extra),
                    .meta = from_data(from.getMeta())};
    const auto keys = from.getKeys();
    if (keys.size() > kMaxPublishedKeys) throw invalid_argument("a version has too many keys");
    outline.keys.reserve(std::min<std::size_t>(keys.size(), most_keys));
    for (unsigned place = 0; place < keys.size() && place < most_keys; ++place)
      outline.keys.push_back(read_outline_key(keys[place], place));
    return outline;
  });
}

}  // namespace

Tensor to_bytes(const Outline& outline) {
  return frozen_message<wire::Outline>([&outline](wire::Outline::Builder to) {
    fill(to.initKeys(count(outline.keys)), outline.keys, write_outline_key);
    fill(to.initStreams(count(outline.streams)), outline.streams, write_stream);
    fill(to.initExtras(count(outline.extras)), outline.extras, [](auto item, const auto& extra) {
      item.setName(text(extra.first));
      item.setValue(as_data(extra.second));
    });
    to.setMeta(as_data(outline.meta));
  });
}

Outline read_outline(const Tensor& bytes, std::size_t most_keys) {
  Outline outline = read_any_outline(bytes, most_keys);
  for (const Outline::Key& key : outline.keys) {
    for (const Outline::Piece& piece : key.pieces) {
      const std::uint64_t room =
          piece.stream < outline.streams.size() ? outline.streams[piece.stream].bytes : 0;
      if (piece.at >= room || piece.at % Payload::kAlignment != 0 ||
          static_cast<std::uint64_t>(piece.box.volume()) > (room - piece.at) / size_of(key.dtype))
        throw invalid_argument("a piece lies outside its stream");
    }
  }
  return outline;
}

Outline read_offer(const Tensor& bytes) {
  Outline offer = read_any_outline(bytes, kMaxPublishedKeys);
  for (const Outline::Key& key : offer.keys) {
    if (key.pieces.size() != 1) throw invalid_argument("a rank offers one piece of each key");
    const Outline::Key& twin = key.tied_to ? offer.keys[*key.tied_to] : key;
    if (twin.dtype != key.dtype || twin.pieces[0].box.extent != key.pieces[0].box.extent)
      throw invalid_argument("a key is tied to one of another size");
  }
  return offer;
}

Tensor to_bytes(const RankTask& task) {
  return frozen_message<wire::RankTask>([&task](wire::RankTask::Builder to) {
    write_stream(to.initStream(), task.stream);
    to.setSends(array(task.sends));
    fill(to.initProofs(count(task.proofs)), task.proofs, [](auto item, const RankTask::Proof& proof) {
      item.setKey(proof.key);
      item.setOffset(array(proof.box.offset));
      item.setExtent(array(proof.box.extent));
    });
  });
}

RankTask read_rank_task(const Tensor& bytes) {
  return codec::parse<wire::RankTask>(words_of(bytes), [](wire::RankTask::Reader from) {
    const auto proof = [](auto item) {
      return RankTask::Proof{item.getKey(), {numbers(item.getOffset()), numbers(item.getExtent())}};
    };
    return RankTask{read_stream(from.getStream()), numbers(from.getSends()), each(from.getProofs(), proof)};
  });
}

std::string flatten(const WireValue& nodes, const Payload& payload) {
  constexpr std::uint64_t kLargest = std::uint64_t{256} << 20;
  if (payload.bytes() > kLargest) throw past_limit("it is over 256 MiB; give its arrays keys of their own");
  std::string flat;
  codec::serialize<wire::FlatValue>(flat, [&](wire::FlatValue::Builder to) {
    codec::write(to.initNodes(count(nodes)), nodes);
    auto bytes = to.initPayload(static_cast<unsigned>(payload.bytes()));
    if (bytes.size() > 0) payload.read(0, std::as_writable_bytes(std::span(bytes.begin(), bytes.size())));
  });
  return flat;
}

std::pair<WireValue, std::shared_ptr<Storage>> unflatten(const std::string& flat) {
  const Tensor aligned = Tensor::of(std::vector<std::uint8_t>(flat.begin(), flat.end()));
  return codec::parse<wire::FlatValue>(words_of(aligned), [](wire::FlatValue::Reader from) {
    const capnp::Data::Reader bytes = from.getPayload();
    return std::pair(codec::read(from.getNodes()),
                     Tensor::of(std::vector<std::uint8_t>(bytes.begin(), bytes.end())).storage());
  });
}

}  // namespace tensorhold
