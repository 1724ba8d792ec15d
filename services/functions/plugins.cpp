#include "services/functions/plugins.h"

#include <dlfcn.h>

#include "core/fail.h"
#include "core/text.h"
#include "tensorhold/version.h"

namespace tensorhold {

void load_plugin(const std::string& path, Registry& registry) {
  const auto bad = [&path](std::string_view why) {
    return invalid_argument("cannot load the plugin {}: {}", printable(path), printable(why));
  };
  // Without a slash, dlopen() would search the system's folders instead of the one that the user means.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw bad(dlerror());  // NOLINT(concurrency-mt-unsafe): per thread in glibc

  const auto version = reinterpret_cast<const char* (*)()>(dlsym(library, "tensorhold_plugin_version"));
  const auto add_to = reinterpret_cast<void (*)(Registry&)>(dlsym(library, "tensorhold_plugin_register"));
  if (version == nullptr || add_to == nullptr) {
    throw bad("it is not a Tensorhold plugin, since it has no TENSORHOLD_PLUGIN");
  }
  if (std::string_view(version()) != kVersion) {
    throw bad(
        fmt::format("it was built for version {}, and this is {}; build it again", version(), kVersion));
  }
  try {
    add_to(registry);
  } catch (...) {
    throw bad(Error::current().what());
  }
}

}  // namespace tensorhold
