// Small files that people write.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorhold {

// The text of a file in UTF-8, or in UTF-16 with a byte order mark, without any such mark.
std::string as_utf8(std::string bytes);

// As UTF-8, without their ends. The file is UTF-8, or UTF-16 with a byte order mark, with LF or CRLF. Throws
// kInvalidArgument, which calls the file a `what` and quotes nothing from it.
std::vector<std::string> read_lines(const std::string& path, std::string_view what);

// Whether `text` has a line of a key file that must not be quoted.
bool holds_secret(std::string_view text);

}  // namespace tensorhold
