#include "core/io/text_file.h"

#include <iconv.h>

#include <cctype>
#include <cerrno>
#include <fstream>
#include <memory>
#include <sstream>
#include <system_error>

#include "core/fail.h"
#include "core/io/paths.h"
#include "core/text.h"

namespace tensorhold {
namespace {

constexpr std::size_t kMaxFileBytes = std::size_t{1} << 20;

std::string read_bytes(const std::string& path, std::string_view what) {
  std::string bytes(kMaxFileBytes + 1, '\0');
  std::ifstream file(expand_home(path), std::ios::binary);
  if (!file.is_open() || file.read(bytes.data(), std::ssize(bytes)).bad()) {
    const std::string why = std::generic_category().message(errno);
    throw invalid_argument("cannot read the {} '{}': {}", what, printable(path), why);
  }
  if (!file.eof()) {
    throw invalid_argument("{}: a {} has at most {}", printable(path), what, human_bytes(kMaxFileBytes));
  }
  bytes.resize(static_cast<std::size_t>(file.gcount()));
  return bytes;
}

// Windows PowerShell and Notepad write UTF-16, with a byte order mark.
std::string from_utf16(std::string bytes) {
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open("UTF-8", "UTF-16"), iconv_close);
  iconv(converter.get(), &in, &in_left, &out, &out_left);
  text.resize(text.size() - out_left);
  if (in_left > 0) text += '\xFF';  // no UTF-8 has this byte, so the reader refuses the damaged line
  return text;
}

}  // namespace

bool holds_secret(std::string_view text) {
  constexpr std::size_t kKeyDigits = 64;
  std::size_t digits = 0;
  bool has_key = false;
  for (const char c : text) {
    digits = std::isxdigit(static_cast<unsigned char>(c)) != 0 ? digits + 1 : 0;
    has_key |= digits >= kKeyDigits / 2;
  }
  return has_key &&
         (text.find("secret ") != std::string_view::npos || text.find("secret\t") != std::string_view::npos);
}

std::string as_utf8(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return from_utf16(std::move(bytes));
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  return bytes;
}

std::vector<std::string> read_lines(const std::string& path, std::string_view what) {
  if (holds_secret(path)) throw invalid_argument("a key's content was given in place of the {}'s path", what);
  std::vector<std::string> lines;
  std::istringstream stream(as_utf8(read_bytes(path, what)));
  for (std::string line; std::getline(stream, line);) {
    if (!is_utf8(line) || line.find('\0') != std::string::npos) {
      throw invalid_argument("{}:{}: this is not UTF-8 text; save the file as UTF-8", printable(path),
                             lines.size() + 1);
    }
    if (line.ends_with('\r')) line.pop_back();
    if (line.find('\r') != std::string::npos) {
      throw invalid_argument("{}:{}: a line ends in a bare CR; save the file with LF or CRLF line ends",
                             printable(path), lines.size() + 1);
    }
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace tensorhold
