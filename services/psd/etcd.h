// A cluster's map as one key in etcd.
#pragma once

#include <memory>
#include <string>

#include "etcd_options.h"
#include "tensorhold/map_store.h"

namespace tensorhold::psd {

// The key /tensorhold/CLUSTER/map. Sends nothing yet. Throws kInvalidArgument if a file of `options` is
// unusable.
std::shared_ptr<MapStore> open_etcd(EtcdOptions options, const std::string& cluster);

}  // namespace tensorhold::psd
