// Finds named objects, and puts together what their owners say of them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "cli/cluster_view.h"
#include "tensor/formats/safetensors.h"

namespace tensorhold::cli {

struct Part : report::ObjectPart {
  PartitionId partition;
};

struct NamedObject {
  // The details of the first part, which all parts share but for their counts. Empty if no part was found.
  const report::ObjectDetails& details() const;

  // The keys of a set or a publication, with the dtypes that they are stored in.
  std::vector<TensorOutline> outlines() const;

  ObjectInfo info;
  std::vector<Part> parts;  // each has its `owner` and its `details`
};

// As Client::objects(), but a part that may be on an owner that did not answer is "unreachable", and not
// lost.
std::vector<ObjectInfo> all_objects(ClusterView& cluster, const std::string& prefix = {});
std::vector<ObjectInfo> objects_named(ClusterView& cluster, const std::set<std::string>& names);

// The objects that are among the `count` largest on any owner.
std::vector<ObjectInfo> largest_objects(ClusterView& cluster, std::size_t count);

// Each generation under `name`: more than one only if a creator died.
std::vector<NamedObject> generations_of(ClusterView& cluster, const std::string& name);

// The same, but throws kNotFound if there is none.
std::vector<NamedObject> look_up(ClusterView& cluster, const std::string& name);

// The generation that is whole. Throws kConflict, with the state and its `consequence`, if none is.
NamedObject ready_one(const std::vector<NamedObject>& found, std::string_view consequence);

// The kNotFound for `name`, with a similar name if one is quickly found.
Error no_such_object(ClusterView& cluster, const std::string& name);

}  // namespace tensorhold::cli
