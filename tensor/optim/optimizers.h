// What the layers above ask of the catalog of optimizers, without having to compile it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tensorhold/optimizer.h"

namespace tensorhold {

// All of them, by number.
std::vector<Optimizer::Kind> optimizer_kinds();

// The inverse of name_of().
std::optional<Optimizer::Kind> optimizer_named(std::string_view name);

// Throws kInvalidArgument for an optimizer that is only for tables.
void check_set_optimizer(const Optimizer& optimizer);

// Throws kInvalidArgument for an optimizer that would have to move rows which a push leaves out.
void check_table_optimizer(const Optimizer& optimizer);

}  // namespace tensorhold
