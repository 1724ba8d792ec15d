#include "binding/module.h"

#include "binding/named.h"
#include "binding/operation.h"
#include "binding/runtime/task_queue.h"
#include "binding/values/arrays.h"
#include "binding/values/devices.h"
#include "tensorhold/version.h"

NB_MODULE(_core, module) {
  using namespace tensorhold::python;

  // Daemon threads and forked children keep objects until the process is gone, on purpose.
  nb::set_leak_warnings(false);
  module.attr("VERSION") = tensorhold::kVersion;

  bind_interpreter(module);
  bind_task_queues(module);
  bind_arrays(module);
  bind_devices(module);
  bind_operation(module);
  bind_client(module);
  bind_named(module);
  bind_parameters(module);
  bind_tables(module);
  bind_publications(module);
  bind_owner(module);
  bind_flat(module);
}
