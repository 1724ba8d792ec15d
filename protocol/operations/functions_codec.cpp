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
    case wire::Functions::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
