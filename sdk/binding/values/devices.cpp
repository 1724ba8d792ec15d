#include "binding/values/devices.h"

#include <algorithm>
#include <map>

#include "binding/runtime/task_queue.h"
#include "binding/values/arrays.h"
#include "binding/values/values.h"
#include "tensor/storage.h"
#include "tensor/streams/ordering.h"

namespace tensorhold::python {
namespace {

struct Loans {
  ProcessLocal<std::vector<Loan>> all;
};

Device gpu(int index) { return Device::parse(fmt::format("cuda:{}", index)); }

// A GPU that has failed says so at its next use, and must not keep a future from giving its outcome.
void order_quietly(Stream stream, const Tensor& tensor) {
  try {
    order_after(stream, tensor);
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
  }
}

// The memory that we have lent through DLPack, by its address. Torch keeps a record of streams only for what
// it allocated, so we must know ours again when it comes back in one of torch's tensors. The GIL guards it.
class Lent {
 public:
  void add(const std::shared_ptr<Storage>& storage) {
    if (by_start_.size() >= next_sweep_) {
      std::erase_if(by_start_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_ = 2 * by_start_.size() + 1;
    }
    by_start_[reinterpret_cast<std::uintptr_t>(storage->data())] = storage;
  }

  std::shared_ptr<Storage> find(std::uintptr_t address) {
    for (auto after = by_start_.upper_bound(address); after != by_start_.begin();
         by_start_.erase(std::prev(after))) {
      const auto& [start, weak] = *std::prev(after);
      if (const auto storage = weak.lock()) return address - start < storage->size() ? storage : nullptr;
    }
    return nullptr;
  }

 private:
  std::map<std::uintptr_t, std::weak_ptr<Storage>> by_start_;
  std::size_t next_sweep_ = 0;
};

Lent& lent_memory() {
  static auto* const lent = new Lent;
  return *lent;
}

// As torch's record_stream() with the current stream, if the address is in memory of ours.
void record_callers_stream(std::uintptr_t address) {
  if (const std::shared_ptr<Storage> storage = lent_memory().find(address)) {
    order_quietly(callers_stream(storage->device()), Tensor(storage, 0, DType::kUInt8, {0}));
  }
}

// The array is ready once the work that is on the caller's stream now has finished.
nb::object borrow_array(nb::handle array) {
  callback_queue().start();  // which releases it
  Importer importer(Importer::Lifetime::kAsync);
  note_written(importer.tensor(array, "value", DType::kFloat32));
  if (importer.loans().empty()) throw invalid_argument("the array is not on a GPU");
  return from_loans(importer.loans());
}

nb::object to_host(const DeviceTensor& array) {
  const Loan loan = array.borrow();
  const StreamScope scope(loan.stream);
  return to_numpy(blocking([&] { return loan.tensor.to({}); }));
}

nb::list stand_ins_of(const Loans& loans) {
  nb::list found;
  for (const Loan& loan : loans.all.get()) {
    if (loan.stand_in) found.append(loan.stand_in);
  }
  return found;
}

nb::tuple describe(const DeviceTensor& array) {
  const Tensor& tensor = array.tensor();
  nb::list shape;
  for (const std::int64_t extent : tensor.shape()) shape.append(extent);
  return nb::make_tuple(nb::tuple(shape), from_text(name_of(tensor.dtype())), int{tensor.device().index},
                        tensor.writable());
}

}  // namespace

Stream callers_stream(Device device) {
  const nb::object handle = call_python(package().current_stream, nb::int_(int{device.index}));
  return to_stream(device.index, nb::cast<std::uintptr_t>(handle));
}

Stream to_stream(int index, std::uintptr_t handle) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has no other form for a cudaStream_t
  return Stream::wrap(gpu(index), reinterpret_cast<void*>(handle));
}

void StreamScopes::add(Stream stream) {
  if (std::ranges::find(devices_, stream.device()) != devices_.end()) return;
  devices_.push_back(stream.device());
  scopes_.emplace_front(stream);
}

void hand_back(const std::vector<Loan>& loans) {
  std::optional<Stream> current;
  for (const Loan& loan : loans) {
    if (loan.stand_in) {
      call_python(loan.stand_in.attr("deliver"));
      continue;
    }
    if (loan.foreign) {
      order_quietly(loan.stream, loan.tensor);
      blocking([&] { loan.stream.synchronize(); });
      continue;
    }
    if (!current || current->device() != loan.tensor.device()) current = callers_stream(loan.tensor.device());
    order_quietly(*current, loan.tensor);
  }
}

// Torch fails to copy only if the GPU has failed, which its next call tells. Ctrl-C is put off until the end.
void deliver_stand_ins(const std::vector<Loan>& loans) noexcept {
  bool interrupted = false;
  for (auto loan = loans.begin(); loan != loans.end();) {
    try {
      if (loan->stand_in) call_python(loan->stand_in.attr("deliver"));
    } catch (nb::python_error& error) {
      if (error.matches(PyExc_KeyboardInterrupt)) {
        interrupted = true;
        continue;
      }
      error.discard_as_unraisable(loan->stand_in);
    }
    ++loan;
  }
  if (interrupted) PyErr_SetInterrupt();
}

nb::object from_loans(std::vector<Loan> loans) {
  if (loans.empty()) return nb::none();
  return nb::cast(Loans{ProcessLocal<std::vector<Loan>>("future", std::move(loans))});
}

Loan DeviceTensor::borrow() const {
  const Stream stream = callers_stream(tensor_.device());
  require_not_captured(stream);
  for (const Stream writer : writers_) stream.wait(writer);
  return {tensor_, stream};
}

nb::object DeviceTensor::lend(std::optional<Stream> stream, bool copy) {
  Tensor lent = tensor_;
  if (copy || !tensor_.contiguous()) {
    const StreamScope scope(stream.value_or(callers_stream(tensor_.device())));
    for (const Stream writer : writers_) Stream::current(tensor_.device()).wait(writer);
    lent = tensor_.clone();
  } else if (stream && tensor_.writable() && std::ranges::find(writers_, *stream) == writers_.end()) {
    writers_.push_back(*stream);
  }
  if (stream) order_after(*stream, lent);
  if (lent.size() > 0) lent_memory().add(lent.storage());
  return to_dlpack(lent);
}

nb::object to_device_array(Tensor tensor) {
  return call_python(package().device_array, nb::cast(DeviceTensor(std::move(tensor))));
}

void bind_devices(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def("describe", describe)
      .def("to_host", to_host)
      .def("lend", [](DeviceTensor& array, nb::handle stream, bool copy) {
        if (stream.is_none()) return array.lend(std::nullopt, copy);
        return array.lend(to_stream(array.tensor().device().index, nb::cast<std::uintptr_t>(stream)), copy);
      });
  nb::class_<Loans>(module, "Loans").def("stand_ins", stand_ins_of).def("hand_back", [](const Loans& loans) {
    hand_back(loans.all.get());
  });

  module.def("borrow", borrow_array);
  module.def("record_stream", record_callers_stream);
  module.def("device_count", [] { return blocking(device_count); });
  module.def("pool_stream", [](int index) {
    return reinterpret_cast<std::uintptr_t>(Stream::from_pool(gpu(index)).native());
  });
}

}  // namespace tensorhold::python
