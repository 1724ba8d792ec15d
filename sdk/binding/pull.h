// Pulling tensors by key, which parameter sets and snapshots share.
#pragma once

#include "binding/module.h"
#include "binding/operation.h"
#include "binding/values/values.h"

namespace tensorhold::python {

// The arguments of a pull, converted.
struct Pull {
  Pull(Importer::Lifetime lifetime, nb::handle out, nb::handle dtype, nb::handle keys, nb::handle timeout)
      : importer(lifetime), options{.dtype = to_dtype(dtype), .timeout = to_timeout(timeout)} {
    if (!keys.is_none()) options.keys = to_texts(keys, "keys");
    if (!out.is_none()) options.out = importer.outputs(out, options.keys);
  }

  Importer importer;
  PullOptions options;
};

inline nb::object pulled(const Tensors& tensors, nb::handle out) {
  return out.is_none() ? from_tensors(tensors) : nb::borrow(out);
}

}  // namespace tensorhold::python
