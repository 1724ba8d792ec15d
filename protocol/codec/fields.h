// The readers and writers that the families' codecs share. Only codecs include this.
#pragma once

#include <variant>

#include "protocol/codec/body.capnp.h"
#include "protocol/operations.h"
#include "transport/capnp_fields.h"

namespace tensorhold::codec {

std::uint16_t gpu(Device device);
void write(wire::ObjectId::Builder to, const ObjectId& id);
void write(wire::Ref::Builder to, const WireRef& ref);
void write(wire::ObjectKey::Builder to, const ObjectKey& key);
void write(wire::SetSpec::Builder to, const SetSpec& spec);

// Each of these lists has been made with the count() of its items.
void write(capnp::List<wire::Node>::Builder to, const WireValue& value);
void write(capnp::List<wire::Setting>::Builder to, const Optimizer::Settings& settings);
void write(capnp::List<wire::Piece>::Builder to, const op::SetRequest::Pieces& pieces);

DType dtype(unsigned number);
Device device(unsigned gpu);
ObjectId read(wire::ObjectId::Reader from);
WireRef read(wire::Ref::Reader from);
ObjectKey read(wire::ObjectKey::Reader from);
SetSpec read(wire::SetSpec::Reader from);
WireValue read(capnp::List<wire::Node>::Reader from);
Optimizer::Settings read(capnp::List<wire::Setting>::Reader from);
op::SetRequest::Pieces read(capnp::List<wire::Piece>::Reader from);

// --- The families ---

inline Error unknown_operation() { return invalid_argument("its operation is unknown"); }

// Calls `visit` with the struct that `operation` holds, and gives true, if that is one of the family's.
template <class... Members, class F>
bool visit_family(op::Family<Members...> /*family*/, const Operation& operation, F visit) {
  return ((std::holds_alternative<Members>(operation) && (visit(std::get<Members>(operation)), true)) || ...);
}

// Each writes nothing and gives false for an operation of another family.
bool write_references(wire::Operation::Builder to, const Operation& operation);
bool write_functions(wire::Operation::Builder to, const Operation& operation);
bool write_catalog(wire::Operation::Builder to, const Operation& operation);
bool write_sets(wire::Operation::Builder to, const Operation& operation);
bool write_tables(wire::Operation::Builder to, const Operation& operation);
bool write_publications(wire::Operation::Builder to, const Operation& operation);
bool write_checkpoints(wire::Operation::Builder to, const Operation& operation);
bool write_admin(wire::Operation::Builder to, const Operation& operation);
bool write_replicas(wire::Operation::Builder to, const Operation& operation);

Operation read(wire::References::Reader from);
Operation read(wire::Functions::Reader from);
Operation read(wire::Catalog::Reader from);
Operation read(wire::Sets::Reader from);
Operation read(wire::Tables::Reader from);
Operation read(wire::Publications::Reader from);
Operation read(wire::Checkpoints::Reader from);
Operation read(wire::Admin::Reader from);
Operation read(wire::Replicas::Reader from);

}  // namespace tensorhold::codec
