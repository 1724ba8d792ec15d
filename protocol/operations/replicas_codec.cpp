#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::Replicas::Builder to, const op::Relay& relay) {
  auto body = to.initRelay();
  body.setPartition(relay.partition);
  body.setEpoch(relay.epoch);
  body.setCopy(relay.copy);
  body.setKind(byte(relay.kind));
  body.setNumber(relay.number);
  body.setDelivery(relay.delivery);
  if (!relay.name.empty()) body.setName(text(relay.name));
}

void write_operation(wire::Replicas::Builder to, const op::Rearrange& rearrange) {
  auto body = to.initRearrange();
  body.setAction(byte(rearrange.action));
  body.setOwner(text(rearrange.owner));
  body.setNumber(rearrange.number);
  body.setForce(rearrange.force);
}

op::Relay read(wire::Relay::Reader from) {
  return {from.getPartition(), from.getEpoch(),
          from.getCopy(),      enumerator(from.getKind(), op::Relay::Kind::kFolder),
          from.getNumber(),    text(from.getName()),
          from.getDelivery()};
}

op::Rearrange read(wire::Rearrange::Reader from) {
  return {enumerator(from.getAction(), op::Rearrange::Action::kRecover), text(from.getOwner()),
          from.getNumber(), from.getForce()};
}

}  // namespace

bool write_replicas(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::ReplicaFamily(), operation,
                      [&](const auto& member) { write_operation(to.initReplicas(), member); });
}

Operation read(wire::Replicas::Reader from) {
  switch (from.which()) {
    case wire::Replicas::RELAY:
      return read(from.getRelay());
    case wire::Replicas::REARRANGE:
      return read(from.getRearrange());
    case wire::Replicas::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
