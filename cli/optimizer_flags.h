// Optimizers and initializers as people write them: a kind and its settings, as in "adam,lr=1e-3".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorhold/initializer.h"
#include "tensorhold/optimizer.h"

namespace tensorhold::cli {

// Both throw kInvalidArgument, with the kinds or settings that exist.
Optimizer parse_optimizer(std::string_view text);
Initializer parse_initializer(std::string_view text);

// The text that parse_initializer() reads back as exactly `init`.
std::string init_flag_of(const Initializer& init);

// A seed or a salt. Throws kInvalidArgument, naming the `key`.
std::uint64_t parse_bits(std::string_view key, std::string_view text);

}  // namespace tensorhold::cli
