#include "log.h"

#include <spdlog/async_logger.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>

#include "core/text.h"

namespace tensorhold::psd {
namespace {

constexpr std::size_t kMaxQueuedLines = 1024;

// The owner's name (%n) and the message (%v) are escaped before spdlog sees them.
constexpr const char* kTextPattern = "%Y-%m-%dT%H:%M:%S.%eZ %-7l %n: %v";
constexpr const char* kJsonPattern =
    R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","owner":%n,"message":%v})";

spdlog::level::level_enum to_spdlog(LogLevel level) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
}

class Log {
 public:
  Log(const std::string& owner, LogLevel least, LogFormat format)
      : escape_(format == LogFormat::kJson ? json_quoted : printable),
        writer_(std::make_shared<spdlog::details::thread_pool>(kMaxQueuedLines, 1)),
        logger_(std::make_shared<spdlog::async_logger>(
            escape_(owner), std::make_shared<spdlog::sinks::stderr_sink_mt>(), writer_,
            spdlog::async_overflow_policy::overrun_oldest)) {
    logger_->set_level(to_spdlog(least));
    logger_->set_pattern(format == LogFormat::kJson ? kJsonPattern : kTextPattern,
                         spdlog::pattern_time_type::utc);
  }

  void write(LogLevel level, std::string_view message) {
    if (!logger_->should_log(to_spdlog(level))) return;
    // Told only once the queue has drained, or the notice would push out another line each time.
    if (const std::size_t dropped = writer_->overrun_counter();
        dropped != told_ && writer_->queue_size() == 0) {
      told_ = dropped;
      enqueue(LogLevel::kWarning,
              fmt::format("stderr is read too slowly: {} log lines lost so far", dropped));
    }
    enqueue(level, message);
  }

 private:
  void enqueue(LogLevel level, std::string_view message) {
    logger_->log(to_spdlog(level), spdlog::string_view_t(escape_(message)));
  }

  std::string (*escape_)(std::string_view);
  std::shared_ptr<spdlog::details::thread_pool> writer_;
  std::shared_ptr<spdlog::async_logger> logger_;
  std::atomic<std::size_t> told_ = 0;
};

}  // namespace

LogSink open_log(const std::string& owner, LogLevel least, LogFormat format) {
  return [log = std::make_shared<Log>(owner, least, format)](LogLevel level, std::string_view message) {
    log->write(level, message);
  };
}

}  // namespace tensorhold::psd
