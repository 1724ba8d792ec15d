#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::Admin::Builder to, const op::Inspect& inspect) {
  auto body = to.initInspect();
  body.setOfPartition(inspect.of_partition);
  body.setTopic(text(inspect.topic));
  write(body.initArguments(count(inspect.arguments)), inspect.arguments);
}

void write_operation(wire::Admin::Builder to, const op::Revoke& revoke) { to.setRevoke(text(revoke.holder)); }

void write_operation(wire::Admin::Builder to, const op::RecordSpans& record) {
  to.setRecord(record.span.count());
}

void write_operation(wire::Admin::Builder to, const op::CountRejectedPush& reject) {
  to.setCountRejectedPush(byte(reject.reason));
}

}  // namespace

bool write_admin(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::AdminFamily(), operation,
                      [&](const auto& member) { write_operation(to.initAdmin(), member); });
}

Operation read(wire::Admin::Reader from) {
  switch (from.which()) {
    case wire::Admin::INSPECT:
      return op::Inspect{text(from.getInspect().getTopic()), read(from.getInspect().getArguments()),
                         from.getInspect().getOfPartition()};
    case wire::Admin::REVOKE:
      return op::Revoke{text(from.getRevoke())};
    case wire::Admin::RECORD:
      return op::RecordSpans{Duration(from.getRecord())};
    case wire::Admin::COUNT_REJECTED_PUSH:
      return op::CountRejectedPush{
          enumerator(from.getCountRejectedPush(), op::CountRejectedPush::Reason::kMalformed)};
    case wire::Admin::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
