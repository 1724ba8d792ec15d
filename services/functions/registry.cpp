#include "tensorhold/registry.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold {
namespace detail {

std::string type_name_of(const std::type_info& type) {
  const std::string name = demangled(type);
  const std::size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

void Signature::name_slots(const std::vector<std::string>& names) {
  if (names.size() > slots.size()) {
    throw invalid_argument("{} has {} parameters, but {} names", name, slots.size(), names.size());
  }
  for (std::size_t i = 0; i < slots.size(); ++i) {
    slots[i].name = i < names.size() ? names[i] : fmt::format("arg{}", i + 1);
  }
}

std::string Signature::to_string() const {
  std::string list;
  for (const Slot& slot : slots) {
    list += fmt::format("{}{}: {}", list.empty() ? "" : ", ", slot.name, slot.type);
  }
  return fmt::format("{}({}) -> {}", name, list, result);
}

std::vector<const Value*> Signature::bind(const Invocation& call) const {
  const auto wrong = [this](const std::string& how) {
    return invalid_argument("{}; the signature is {}", how, to_string());
  };
  if (call.args.size() > slots.size()) {
    throw wrong(fmt::format("{} arguments are too many", call.args.size()));
  }
  std::vector<const Value*> values(slots.size());
  for (std::size_t i = 0; i < call.args.size(); ++i) values[i] = &call.args[i];
  for (const auto& [keyword, value] : call.kwargs) {
    const auto index =
        static_cast<std::size_t>(std::ranges::find(slots, keyword, &Slot::name) - slots.begin());
    if (index == slots.size()) throw wrong(fmt::format("there is no parameter '{}'", printable(keyword)));
    if (std::exchange(values[index], &value) != nullptr) {
      throw wrong(fmt::format("'{}' is given twice", keyword));
    }
  }
  static const Value* const none = new Value();
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (values[i] != nullptr) continue;
    if (!slots[i].type.ends_with(" | None")) throw wrong(fmt::format("'{}' is missing", slots[i].name));
    values[i] = none;
  }
  return values;
}

void Signature::throw_mismatch(std::size_t slot, const Value& given) const {
  throw invalid_argument("'{}' must be {}, and the {} given does not fit; the signature is {}",
                         slots[slot].name, slots[slot].type, printable(given.type_name()), to_string());
}

Error Signature::thrown_here() const {
  const Error error = Error::current();
  // This owner's lack of memory is no fault of the function's.
  if (error.code() == Code::kResourceExhausted && error.owner().empty()) return error.at("", Outcome::kRan);
  Error::Details details =
      error.code() == Code::kRemoteError
          ? error.details()
          : Error::remote({std::string(name_of(error.code())), error.what(), ""}).details();
  // C++ keeps no stack, so the traceback is the chain of registered functions, outermost first.
  details.thrown.traceback.insert(0, fmt::format("  in {}\n", to_string()));
  details.outcome = Outcome::kRan;
  return Error(std::move(details));
}

Function Signature::with_body(std::function<Future<Value>(Invocation&)> body) const {
  Function function{.signature = to_string(), .body = std::move(body)};
  for (const Slot& slot : slots) function.parameters.push_back({slot.name, slot.by_value});
  return function;
}

void add_method(Class& type, const std::string& name, Function method) {
  check_name("a method's name", name);
  if (name.starts_with('_')) {
    throw invalid_argument("{}.{} could never be called: its name starts with '_'", type.name, name);
  }
  if (!type.methods.emplace(name, std::move(method)).second) {
    throw conflict("{}.{} is registered twice", type.name, name);
  }
}

}  // namespace detail

void Registry::add(const std::string& name, Function function) {
  check_name("a function's name", name);
  if (!function.body) throw invalid_argument("the function '{}' has no body", printable(name));
  if (!functions_.emplace(name, std::move(function)).second) {
    throw conflict("the function '{}' is registered twice", printable(name));
  }
}

Function& Registry::at(const std::string& name) {
  const auto found = functions_.find(name);
  if (found == functions_.end())
    throw not_found("there is no function '{}' yet; add it first", printable(name));
  return found->second;
}

std::vector<std::string> Registry::parameter_names_of(const std::string& name) {
  std::vector<std::string> names;
  for (const Parameter& parameter : at(name).parameters) names.push_back(parameter.name);
  return names;
}

void Registry::set_cuda_kernel(const std::string& name, Function kernel) {
  Function& function = at(name);
  if (kernel.signature != function.signature) {
    throw invalid_argument("the CUDA kernel {} does not match the function {}", printable(kernel.signature),
                           printable(function.signature));
  }
  if (function.cuda_body) throw conflict("the CUDA kernel of '{}' is registered twice", printable(name));
  function.cuda_body = std::move(kernel.body);
}

}  // namespace tensorhold
