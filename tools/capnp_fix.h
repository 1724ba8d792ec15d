// Forced into every file that Clang, or g++ from 13 on, reads. capnp/blob.h of Cap'n Proto before 1.0.1 uses
// this operator, which kj/string.h leaves out under C++20. Only g++ 12 finds a reversed one in its place.
#pragma once

namespace kj {
class StringPtr;
bool operator==(const char* a, const StringPtr& b);
}  // namespace kj
