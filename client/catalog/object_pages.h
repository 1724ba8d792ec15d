// Listing the named objects, however many there are.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tensorhold/client.h"

namespace tensorhold {

// Asks the owners at once for the report "objects", and gives the answers by owner.
using AskForObjects = std::function<std::map<std::string, Value>(const Dict& arguments)>;

// The objects whose names start with `prefix`, by name. All parts of one object are looked at in the same
// round of requests, so one that is created or dropped between two rounds does not seem to have lost a part.
std::vector<ObjectInfo> collect_objects(const AskForObjects& ask, const std::string& prefix = {});

}  // namespace tensorhold
