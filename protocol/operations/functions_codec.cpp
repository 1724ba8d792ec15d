#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::Functions::Builder to, const op::Call& call) {
  auto body = to.initCall();
  body.setFunction(text(call.function));
  if (call.target) write(body.initTarget(), *call.target);
  write(body.initArguments(count(call.arguments)), call.arguments);
  body.setKeepResult(call.keep_result);
}

void write_operation(wire::Functions::Builder to, const op::Barrier& barrier) {
  auto body = to.initBarrier();
  body.setName(text(barrier.name));
  body.setParties(barrier.parties);
}

}  // namespace

bool write_functions(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::FunctionFamily(), operation,
                      [&](const auto& member) { write_operation(to.initFunctions(), member); });
}

Operation read(wire::Functions::Reader from) {
  switch (from.which()) {
    case wire::Functions::CALL: {
      const auto body = from.getCall();
      return op::Call{text(body.getFunction()),
                      body.hasTarget() ? std::optional(read(body.getTarget())) : std::nullopt,
                      read(body.getArguments()), body.getKeepResult()};
    }
    case wire::Functions::BARRIER:
      return op::Barrier{text(from.getBarrier().getName()), from.getBarrier().getParties()};
    case wire::Functions::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
