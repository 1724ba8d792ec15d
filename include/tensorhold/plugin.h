// A shared library that adds functions to psd (`psd --plugin LIB.so`). Link tensorhold::owner.
//
//   TENSORHOLD_PLUGIN(registry) { registry.add("twice", [](double x) { return 2 * x; }, {"x"}); }
#pragma once

#include "tensorhold/client.h"
#include "tensorhold/registry.h"
#include "tensorhold/version.h"

// C++ types cross this boundary, so psd loads only plugins built against its own version.
#define TENSORHOLD_PLUGIN(registry)                                                           \
  extern "C" __attribute__((visibility("default"))) const char* tensorhold_plugin_version() { \
    return ::tensorhold::kVersion;                                                            \
  }                                                                                           \
  extern "C" __attribute__((visibility("default"))) void tensorhold_plugin_register(          \
      ::tensorhold::Registry&(registry))
