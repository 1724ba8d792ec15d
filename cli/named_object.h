// What the owners say of one name.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "cli/survey.h"
#include "tensor/formats/safetensors.h"

namespace tensorhold::cli {

struct NamedObject {
  ObjectInfo info;
  List parts;  // the report of each owner that holds some of it, with fields "owner" and "details"

  // A detail that all parts have in common. Null if this kind has none such, or no part was found.
  const Value* detail(std::string_view key) const;

  // The keys of a set or a publication, with the dtypes that they are stored in.
  std::vector<TensorOutline> outlines() const;
};

// As Client::objects(), but a part that may be on an owner that did not answer is "unreachable", and not
// lost.
std::vector<ObjectInfo> all_objects(Survey& cluster, const std::string& prefix = {});
std::vector<ObjectInfo> objects_named(Survey& cluster, const std::set<std::string>& names);

// Those that are among the `count` largest on any owner.
std::vector<ObjectInfo> largest_objects(Survey& cluster, std::size_t count);

// Each generation under `name`: more than one only if a creator died.
std::vector<NamedObject> generations_of(Survey& cluster, const std::string& name);

// The same, but throws kNotFound if there is none.
std::vector<NamedObject> look_up(Survey& cluster, const std::string& name);

// The generation that is whole. Throws kConflict, with the state and its `consequence`, if none is.
NamedObject ready_one(const std::vector<NamedObject>& found, std::string_view consequence);

// The kNotFound for `name`, with a similar name if one is quickly found.
Error no_such_object(Survey& cluster, const std::string& name);

}  // namespace tensorhold::cli
