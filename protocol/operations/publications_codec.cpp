#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

std::optional<std::int64_t> unless_negative(std::int64_t number) {
  return number >= 0 ? std::optional(number) : std::nullopt;
}

void write_operation(wire::Publications::Builder to, const op::Offer& offer) {
  auto body = to.initOffer();
  body.setName(text(offer.name));
  body.setVersion(offer.version);
  body.setExact(offer.exact);
  body.setRank(offer.rank);
  body.setRanks(offer.ranks);
  body.setGroup(text(offer.group));
  body.setKeep(offer.keep);
  body.setRestoredHighest(offer.restored_highest.value_or(-1));
}

void write_operation(wire::Publications::Builder to, const op::StagePart& stage) {
  auto body = to.initStagePart();
  write(body.initVersion(), stage.version);
  body.setPart(stage.part);
  body.setNumber(stage.number);
  body.setHistory(stage.history);
}

void write_operation(wire::Publications::Builder to, const op::Publish& publish) {
  auto body = to.initPublish();
  write(body.initVersion(), publish.version);
  body.setRank(publish.rank);
}

void write_operation(wire::Publications::Builder to, const op::Latest& latest) {
  auto body = to.initLatest();
  body.setName(text(latest.name));
  body.setLeast(latest.least);
  body.setOtherwise(static_cast<wire::Latest::Otherwise>(latest.otherwise));
  body.setExact(latest.exact);
  body.setPin(latest.pin);
  body.setSeenEpoch(latest.seen_epoch);
}

void write_operation(wire::Publications::Builder to, const op::Unpin& unpin) {
  auto body = to.initUnpin();
  body.setName(text(unpin.name));
  body.setPin(unpin.pin);
}

void write_operation(wire::Publications::Builder to, const op::ReadPart& request) {
  auto body = to.initReadPart();
  write(body.initVersion(), request.version);
  body.setPart(request.part);
  body.setSince(request.since.value_or(-1));
}

void write_operation(wire::Publications::Builder to, const op::TidyVersions& tidy) {
  auto body = to.initTidy();
  body.setName(text(tidy.name));
  body.setAction(byte(tidy.action));
  body.setVersion(tidy.version);
  body.setBytes(tidy.bytes);
}

void write_operation(wire::Publications::Builder to, const op::Census& census) {
  fill(to.initCensus(count(census.questions)), census.questions,
       [](auto item, const op::Census::Question& question) {
         write(item.initVersion(), question.version);
         item.setHistory(question.history);
       });
}

}  // namespace

bool write_publications(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::PublicationFamily(), operation,
                      [&](const auto& member) { write_operation(to.initPublications(), member); });
}

Operation read(wire::Publications::Reader from) {
  switch (from.which()) {
    case wire::Publications::OFFER: {
      const auto body = from.getOffer();
      return op::Offer{text(body.getName()), body.getVersion(),
                       body.getExact(),      body.getRank(),
                       body.getRanks(),      text(body.getGroup()),
                       body.getKeep(),       unless_negative(body.getRestoredHighest())};
    }
    case wire::Publications::STAGE_PART: {
      const auto body = from.getStagePart();
      return op::StagePart{read(body.getVersion()), body.getPart(), body.getNumber(), body.getHistory()};
    }
    case wire::Publications::PUBLISH:
      return op::Publish{read(from.getPublish().getVersion()), from.getPublish().getRank()};
    case wire::Publications::LATEST: {
      const auto body = from.getLatest();
      return op::Latest{text(body.getName()),
                        body.getLeast(),
                        enumerator(body.getOtherwise(), op::Latest::Otherwise::kNone),
                        body.getExact(),
                        body.getPin(),
                        body.getSeenEpoch()};
    }
    case wire::Publications::UNPIN:
      return op::Unpin{text(from.getUnpin().getName()), from.getUnpin().getPin()};
    case wire::Publications::READ_PART: {
      const auto body = from.getReadPart();
      return op::ReadPart{read(body.getVersion()), body.getPart(), unless_negative(body.getSince())};
    }
    case wire::Publications::TIDY:
      return op::TidyVersions{text(from.getTidy().getName()),
                              enumerator(from.getTidy().getAction(), op::TidyVersions::Action::kSpare),
                              from.getTidy().getVersion(), from.getTidy().getBytes()};
    case wire::Publications::CENSUS:
      return op::Census{each(from.getCensus(), [](auto item) {
        return op::Census::Question{read(item.getVersion()), item.getHistory()};
      })};
    case wire::Publications::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
