#include "tensorhold/error.h"

#include <cxxabi.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "core/fail.h"

namespace tensorhold {

std::string_view name_of(Code code) {
  static constexpr std::array<std::string_view, 13> kNames = {
      "Timeout", "Unavailable", "InvalidArgument", "NotFound",    "Conflict",          "Stale",
      "Expired", "OwnerLost",   "RolledBack",      "RemoteError", "ResourceExhausted", "PermissionDenied",
      "Closed"};
  return kNames.at(static_cast<std::size_t>(code));
}

std::string_view name_of(Outcome outcome) {
  static constexpr std::array<std::string_view, 4> kNames = {"not_run", "ran", "unknown", "partial"};
  return kNames.at(static_cast<std::size_t>(outcome));
}

Error::Error(Code code, std::string message) : Error(Details{.code = code, .message = std::move(message)}) {}

Error::Error(Details details) : details_(std::make_shared<const Details>(std::move(details))) {}

Error Error::remote(Thrown thrown) {
  std::string message = thrown.text.empty() ? thrown.type : thrown.type + ": " + thrown.text;
  return Error(Details{.code = Code::kRemoteError,
                       .message = std::move(message),
                       .outcome = Outcome::kRan,
                       .thrown = std::move(thrown)});
}

Error Error::current() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return resource_exhausted("out of memory");
  } catch (const std::exception& other) {
    return remote({.type = demangled(typeid(other)), .text = other.what()});
  } catch (...) {
    const std::type_info* type = abi::__cxa_current_exception_type();
    return remote({.type = type != nullptr ? demangled(*type) : "an unknown exception"});
  }
}

Error Error::at(std::string owner, Outcome outcome) const {
  Details details = *details_;
  details.owner = std::move(owner);
  details.outcome = outcome;
  return Error(std::move(details));
}

std::string demangled(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : type.name();
}

void abort_on(const char* broken, std::source_location at) {
  std::fprintf(stderr, "tensorhold: %s:%u: broken invariant: %s\n", at.file_name(), at.line(), broken);
  std::abort();
}

}  // namespace tensorhold
