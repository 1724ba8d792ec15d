// psd's log: one line on stderr for each event.
#pragma once

#include <cstdint>
#include <string>

#include "tensorhold/owner.h"

namespace tensorhold::psd {

enum class LogFormat : std::uint8_t { kText, kJson };

// A sink that never waits for stderr: a thread writes the lines, and if it falls far behind, the
// oldest are dropped and counted. What is queued is written when the last copy of the sink goes.
LogSink open_log(const std::string& owner, LogLevel least, LogFormat format);

}  // namespace tensorhold::psd
