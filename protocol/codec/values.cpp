// Values and references, to and from the wire.
#include <utility>

#include "core/overloaded.h"
#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_node(wire::Node::Builder to, const Node& from) {
  using Kind = node::Container::Kind;
  std::visit(Overloaded{
                 [&](std::monostate) { to.setNone(); },
                 [&](bool value) { to.setBool(value); },
                 [&](std::int64_t value) { to.setInt(value); },
                 [&](double value) { to.setFloat(value); },
                 [&](const std::string& value) { to.setText(text(value)); },
                 [&](const node::Blob& blob) {
                   blob.is_text ? to.setLongText(blob.bytes) : to.setBytes(blob.bytes);
                 },
                 [&](const node::Array& tensor) {
                   auto group = to.initTensor();
                   group.setDtype(byte(tensor.dtype));
                   group.setShape(array(tensor.shape));
                 },
                 [&](const WireRef& ref) { write(to.initRef(), ref); },
                 [&](const node::Container& container) {
                   if (container.kind == Kind::kList) to.setList(container.size);
                   if (container.kind == Kind::kTuple) to.setTuple(container.size);
                   if (container.kind == Kind::kDict) to.setDict(container.size);
                 },
             },
             from);
}

Node read_node(wire::Node::Reader from) {
  using Kind = node::Container::Kind;
  switch (from.which()) {
    case wire::Node::NONE:
      return std::monostate{};
    case wire::Node::BOOL:
      return from.getBool();
    case wire::Node::INT:
      return from.getInt();
    case wire::Node::FLOAT:
      return from.getFloat();
    case wire::Node::TEXT:
      return text(from.getText());
    case wire::Node::LONG_TEXT:
      return node::Blob{true, from.getLongText()};
    case wire::Node::BYTES:
      return node::Blob{false, from.getBytes()};
    case wire::Node::TENSOR:
      return node::Array{dtype(from.getTensor().getDtype()), numbers(from.getTensor().getShape())};
    case wire::Node::REF:
      return read(from.getRef());
    case wire::Node::LIST:
      return node::Container{Kind::kList, from.getList()};
    case wire::Node::TUPLE:
      return node::Container{Kind::kTuple, from.getTuple()};
    case wire::Node::DICT:
      return node::Container{Kind::kDict, from.getDict()};
    default:
      throw invalid_argument("it holds a value of an unknown kind");
  }
}

}  // namespace

std::uint16_t gpu(Device device) { return device.is_host() ? 0 : device.index + 1; }

Device device(unsigned gpu) {
  if (gpu == 0) return {};
  if (!std::in_range<std::uint8_t>(gpu - 1)) throw invalid_argument("no device has the number {}", gpu - 1);
  return {Device::Kind::kCuda, static_cast<std::uint8_t>(gpu - 1)};
}

DType dtype(unsigned number) { return enumerator(number, static_cast<DType>(kNumDTypes - 1)); }

void write(wire::ObjectId::Builder to, const ObjectId& id) {
  to.setOrigin(id.origin);
  to.setRequest(id.request);
}

void write(wire::Ref::Builder to, const WireRef& ref) {
  to.setOwner(ref.owner);
  write(to.initObject(), ref.object);
  to.setIncarnation(ref.incarnation);
  to.setFork(ref.fork);
}

ObjectId read(wire::ObjectId::Reader from) { return {from.getOrigin(), from.getRequest()}; }

WireRef read(wire::Ref::Reader from) {
  return {from.getOwner(), read(from.getObject()), from.getIncarnation(), from.getFork()};
}

void write(capnp::List<wire::Node>::Builder to, const WireValue& value) { fill(to, value, write_node); }

WireValue read(capnp::List<wire::Node>::Reader from) { return each<Recycling>(from, read_node); }

}  // namespace tensorhold::codec
