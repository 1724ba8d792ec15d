// Values and Tensors as Python objects.
#include "binding/values/values.h"
#include "tensorhold/function.h"

namespace tensorhold::python {
namespace {

struct Exporter {
  Arrays arrays;

  nb::object operator()(const Value& value) const { return std::visit(*this, value.variant()); }
  nb::object operator()(std::monostate) const { return nb::none(); }
  nb::object operator()(bool value) const { return nb::bool_(value); }
  nb::object operator()(std::int64_t value) const { return nb::int_(value); }
  nb::object operator()(double value) const { return nb::float_(value); }
  nb::object operator()(const std::string& text) const { return from_text(text); }
  nb::object operator()(const Bytes& bytes) const { return nb::bytes(bytes.data.data(), bytes.data.size()); }
  nb::object operator()(const RRef& ref) const { return from_rref(ref); }
  nb::object operator()(const Tuple& tuple) const { return nb::tuple((*this)(tuple.items)); }

  nb::object operator()(const Tensor& tensor) const {
    const bool shared = arrays == Arrays::kShared || tensor.writable();
    if (tensor.device().is_host()) return shared ? to_numpy(tensor) : to_numpy(tensor.clone());
    const StreamScope scope(callers_stream(tensor.device()));
    return to_device_array(shared ? tensor : tensor.clone());
  }

  nb::object operator()(const List& items) const {
    nb::list list;
    for (const Value& item : items) list.append((*this)(item));
    return list;
  }

  template <class T>
  nb::object operator()(const std::vector<std::pair<std::string, T>>& entries) const {
    nb::dict dict;
    for (const auto& [key, item] : entries) dict[from_text(key)] = (*this)(item);
    return dict;
  }

  nb::object operator()(const Mapping& mapping) const {
    nb::dict dict;
    for (const auto& [key, item] : mapping.entries) dict[std::visit(*this, key)] = (*this)(item);
    return dict;
  }

  nb::object operator()(const Hosted& hosted) const {
    if (hosted.type->instance_type != python_instance()) {
      throw invalid_argument("a {} is a C++ object, which Python code reaches through an RRef only",
                             hosted.type->name);
    }
    return nb::borrow(static_cast<PyObject*>(hosted.instance.get()));
  }
};

}  // namespace

nb::object from_value(const Value& value, Arrays arrays) { return Exporter{arrays}(value); }

nb::object from_tensors(const Tensors& tensors) {
  const Exporter exporter{Arrays::kWritable};
  return tensors.size() == 1 && tensors[0].first.empty() ? exporter(tensors[0].second) : exporter(tensors);
}

nb::object from_tensors(const std::vector<Tensor>& tensors, nb::handle keys) {
  const Exporter exporter{Arrays::kWritable};
  nb::dict dict;
  for (std::size_t index = 0; index < tensors.size(); ++index) dict[keys[index]] = exporter(tensors[index]);
  return dict;
}

nb::object from_rref(RRef ref) { return call_python(package().rref, nb::cast(std::move(ref))); }

}  // namespace tensorhold::python
