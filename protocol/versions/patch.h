// The changes between two versions of some bytes.
#pragma once

#include <optional>
#include <span>

#include "protocol/versions/selection.h"

namespace tensorhold {

// Note [Patches]
// A patch knows no dtype: it sets words of two bytes. For each 128 KiB of the payload that it stands for, it
// has
//
//   a checksum of those bytes as they should be (u64, XXH3), the number of words to set (u64),
//   their places (u16 each), their values (u16 each), and zeros up to a multiple of 8 bytes.
//
// The checksums alone make a pull right. So it does no harm if a patch starts from another version than the
// reader has, or if the same part holds other keys than it did: the reader then pulls that part whole.

// What makes `before` into `after`, which is as long. Empty if more than an eighth of the words differ.
std::optional<Tensor> patch_between(const Tensor& before, const Tensor& after);

// For a reader of `views` whose copy of `part` is from before all the `steps`, which are patches of whole
// parts. Empty if it would be over half of those bytes.
std::optional<Tensor> patch_for_views(const Tensor& part, const std::vector<PartView>& views,
                                      std::span<const Tensor> steps);

// Whether `sink`, which is on the host, then has the bytes that the patch stands for. If not, it may have
// any.
bool apply_patch(const Tensor& patch, const Payload& sink);

}  // namespace tensorhold
