// An owner's copy of the map, and its one call to the store at a time.
#pragma once

#include <memory>

#include "services/membership/joining.h"
#include "services/partition/host.h"

namespace tensorhold {

// It takes only newer maps of its own cluster, and writes each to the data directory. Confined to the loop.
class MapKeeper {
 public:
  struct Config {
    std::shared_ptr<MapStore> store;
    std::shared_ptr<Executor> store_thread;
    std::shared_ptr<const Stores> stores;  // null in memory
    std::shared_ptr<Executor> disk_thread;
    LogSink log;
    Task on_news;  // the map has changed, or a call has ended
  };

  MapKeeper(HostPtr host, Config config, Layout layout, std::string text)
      : host_(std::move(host)),
        config_(std::move(config)),
        layout_(std::move(layout)),
        text_(std::move(text)) {}

  const Layout& layout() const { return layout_; }
  const std::string& text() const { return text_; }
  const std::string& error() const { return error_; }  // of the last call

  bool may_swap() const { return !is_calling_ && host_->now() >= retry_at_; }

  // If may_swap(). It gives false if another swap came first, and fails if the outcome is unknown.
  Future<bool> swap(Layout next);

  void hear(const std::string& text);  // from a peer
  void poll();                         // reads, if that is due

 private:
  Future<MapStore::Text> call(std::function<MapStore::Text(MapStore&)> ask);
  void check(const MapStore::Text& found, std::uint64_t least_version);
  void adopt(Layout layout, std::string text);
  Future<> save();

  const HostPtr host_;
  const Config config_;
  Layout layout_;
  std::string text_;
  std::string error_;
  bool is_calling_ = false;
  bool is_saving_ = false;
  Time retry_at_;
  Time next_poll_;
};

}  // namespace tensorhold
