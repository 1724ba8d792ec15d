#include "protocol/codec/body.h"

#include "core/overloaded.h"
#include "protocol/codec/fields.h"

namespace tensorhold {
namespace codec {
namespace {

bool write_any(wire::Operation::Builder to, const Operation& operation) {
  return write_references(to, operation) || write_functions(to, operation) || write_catalog(to, operation) ||
         write_sets(to, operation) || write_tables(to, operation) || write_publications(to, operation) ||
         write_checkpoints(to, operation) || write_admin(to, operation) || write_replicas(to, operation);
}

Operation read_any(wire::Operation::Reader from) {
  switch (from.which()) {
    case wire::Operation::REFERENCES:
      return read(from.getReferences());
    case wire::Operation::FUNCTIONS:
      return read(from.getFunctions());
    case wire::Operation::CATALOG:
      return read(from.getCatalog());
    case wire::Operation::SETS:
      return read(from.getSets());
    case wire::Operation::TABLES:
      return read(from.getTables());
    case wire::Operation::PUBLICATIONS:
      return read(from.getPublications());
    case wire::Operation::CHECKPOINTS:
      return read(from.getCheckpoints());
    case wire::Operation::ADMIN:
      return read(from.getAdmin());
    case wire::Operation::REPLICAS:
      return read(from.getReplicas());
    case wire::Operation::UNSET:
      break;
  }
  throw unknown_operation();
}

void write_result(wire::Result::Builder to, const Result& result) {
  std::visit(Overloaded{
                 [&](result::Done) { to.setDone(); },
                 [](const Error&) {},  // a failure travels in place of the body
                 [&](const WireValue& value) { write(to.initValue(count(value)), value); },
                 [&](const result::Created& created) {
                   created.failure ? write(to.initCreated(), *created.failure) : to.adoptCreated({});
                 },
                 [&](result::Number number) { to.setNumber(number); },
                 [&](const result::Numbers& numbers) { to.setNumbers(array(numbers)); },
                 [&](const ObjectId& id) { write(to.initAdopted(), id); },
                 [&](const result::Opened& opened) {
                   auto body = to.initOpened();
                   body.setGeneration(opened.generation);
                   write(body.initSpec(), opened.spec);
                   body.setIncarnations(array(opened.incarnations));
                 },
             },
             result);
}

Result read_result(wire::Result::Reader from) {
  switch (from.which()) {
    case wire::Result::DONE:
      return result::Done{};
    case wire::Result::VALUE:
      return read(from.getValue());
    case wire::Result::CREATED:
      return result::Created{from.hasCreated() ? std::optional(read(from.getCreated())) : std::nullopt};
    case wire::Result::NUMBER:
      return from.getNumber();
    case wire::Result::NUMBERS:
      return numbers(from.getNumbers());
    case wire::Result::ADOPTED:
      return read(from.getAdopted());
    case wire::Result::OPENED: {
      const auto opened = from.getOpened();
      return result::Opened{opened.getGeneration(), read(opened.getSpec()),
                            numbers(opened.getIncarnations())};
    }
    case wire::Result::UNSET:
      break;
  }
  throw invalid_argument("its kind is unknown");
}

bool is_movable(const Result& result) {
  const auto* value = std::get_if<WireValue>(&result);
  return value != nullptr && !has_blobs(*value);
}

}  // namespace
}  // namespace codec

Body encode_operation(const Operation& operation, PartitionId partition) {
  Body body;
  codec::serialize<wire::Operation>(body, [&](wire::Operation::Builder to) {
    to.setPartition(partition);
    invariant(codec::write_any(to, operation) || std::holds_alternative<op::Unreadable>(operation),
              "every family has a codec");
  });
  return body;
}

AddressedOperation decode_operation(const Body& body) {
  try {
    return codec::parse<wire::Operation>(body, [](wire::Operation::Reader from) {
      return AddressedOperation{codec::read_any(from), from.getPartition()};
    });
  } catch (const std::exception& strange) {
    return {op::Unreadable{strange.what()}};
  }
}

Reply encode_result(RequestId id, const Result& result) {
  Reply reply{.id = id};
  if (const auto* failure = std::get_if<Error>(&result)) {
    reply.failure = *failure;
    return reply;
  }
  codec::serialize<wire::Result>(reply.body,
                                 [&](wire::Result::Builder to) { codec::write_result(to, result); });
  reply.movable = codec::is_movable(result);
  return reply;
}

Result decode_result(const Reply& reply) {
  if (reply.failure) return *reply.failure;
  try {
    Result result = codec::parse<wire::Result>(reply.body, codec::read_result);
    if (reply.movable && !codec::is_movable(result)) throw invalid_argument("its payload needs the host");
    return result;
  } catch (const std::exception& strange) {
    return conflict("cannot read the owner's reply: {}", strange.what()).at("", Outcome::kUnknown);
  }
}

}  // namespace tensorhold
