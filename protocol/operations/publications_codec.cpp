#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::Publications::Builder to, const op::Publish& publish) {
  auto body = to.initPublish();
  body.setName(text(publish.name));
  write(body.initRef(), publish.ref);
  body.setVersion(publish.version);
  body.setExact(publish.exact);
}

void write_operation(wire::Publications::Builder to, const op::Latest& latest) {
  auto body = to.initLatest();
  body.setName(text(latest.name));
  body.setLeast(latest.least);
  body.setOtherwise(static_cast<wire::Latest::Otherwise>(latest.otherwise));
}

void write_operation(wire::Publications::Builder to, const op::Select& select) {
  auto body = to.initSelect();
  write(body.initRef(), select.ref);
  write(body.initPieces(count(select.pieces)), select.pieces);
}

}  // namespace

bool write_publications(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::PublicationFamily(), operation,
                      [&](const auto& member) { write_operation(to.initPublications(), member); });
}

Operation read(wire::Publications::Reader from) {
  switch (from.which()) {
    case wire::Publications::PUBLISH: {
      const auto body = from.getPublish();
      return op::Publish{text(body.getName()), read(body.getRef()), body.getVersion(), body.getExact()};
    }
    case wire::Publications::LATEST: {
      const auto body = from.getLatest();
      return op::Latest{text(body.getName()), body.getLeast(),
                        enumerator(body.getOtherwise(), op::Latest::Otherwise::kNone)};
    }
    case wire::Publications::SELECT:
      return op::Select{read(from.getSelect().getRef()), read(from.getSelect().getPieces())};
    case wire::Publications::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
