// Forced into every file that Clang reads. capnp/blob.h of Cap'n Proto 0.9 uses this operator, which
// kj/string.h leaves out under C++20. g++ finds a reversed one in its place; Clang 19 does not.
#pragma once

namespace kj {
class StringPtr;
bool operator==(const char* a, const StringPtr& b);
}  // namespace kj
