#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::References::Builder to, const op::Put& put) {
  auto body = to.initPut();
  write(body.initValue(count(put.value)), put.value);
  body.setGpu(gpu(put.device));
}

void write_operation(wire::References::Builder to, const op::Fetch& fetch) {
  write(fetch.type_only ? to.initFetchType() : to.initFetch(), fetch.ref);
}

void write_operation(wire::References::Builder to, const op::Fork& fork) {
  auto body = to.initFork();
  write(body.initRef(), fork.ref);
  body.setName(text(fork.name));
}

void write_operation(wire::References::Builder to, const op::Drop& drop) { to.setDrop(array(drop.forks)); }

void write_operation(wire::References::Builder to, const op::Share& share) {
  auto body = to.initShare();
  write(body.initRef(), share.ref);
  body.setTtl(share.ttl.count());
  body.setUses(share.uses);
}

void write_operation(wire::References::Builder to, const op::Adopt& adopt) {
  auto body = to.initAdopt();
  body.setTicket(adopt.ticket);
  body.setIncarnation(adopt.incarnation);
}

}  // namespace

bool write_references(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::ReferenceFamily(), operation,
                      [&](const auto& member) { write_operation(to.initReferences(), member); });
}

Operation read(wire::References::Reader from) {
  switch (from.which()) {
    case wire::References::PUT:
      return op::Put{read(from.getPut().getValue()), device(from.getPut().getGpu())};
    case wire::References::FETCH:
      return op::Fetch{read(from.getFetch()), false};
    case wire::References::FETCH_TYPE:
      return op::Fetch{read(from.getFetchType()), true};
    case wire::References::FORK:
      return op::Fork{read(from.getFork().getRef()), text(from.getFork().getName())};
    case wire::References::DROP:
      return op::Drop{numbers(from.getDrop())};
    case wire::References::SHARE: {
      const auto body = from.getShare();
      return op::Share{read(body.getRef()), Duration(body.getTtl()), body.getUses()};
    }
    case wire::References::ADOPT:
      return op::Adopt{from.getAdopt().getTicket(), from.getAdopt().getIncarnation()};
    case wire::References::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
