// The members of a cluster.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorhold {

struct Member {
  std::string name;     // 1 to 63 letters, digits, '-', '_' or '.'
  std::string address;  // host:port, as peers and clients dial it

  friend bool operator==(const Member&, const Member&) = default;
};

// Reads "ps-0=HOST:PORT,ps-1=HOST:PORT". Throws kInvalidArgument for an illegal name or address, and
// for one that is listed twice.
std::vector<Member> parse_members(std::string_view text);

}  // namespace tensorhold
