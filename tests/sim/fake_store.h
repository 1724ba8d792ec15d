// A store for the map, whose swaps fail or land late.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <set>

#include "core/fail.h"
#include "services/membership/layout.h"
#include "tensorhold/map_store.h"

namespace tensorhold::sim {

// For one thread. It must outlive its clients.
class FakeStore {
 public:
  std::shared_ptr<MapStore> client_for(std::string owner) {
    return std::make_shared<Client>(*this, std::move(owner));
  }

  const Layout& layout() const { return layout_; }

  // As an owner would.
  void edit(const std::function<void(Layout&)>& change) {
    Layout next = layout_;
    change(next);
    ++next.version;
    swap(text_, to_json(next));
  }

  // The swaps that have timed out, and may still land.
  struct Swap {
    MapStore::Text expected;
    std::string desired;
  };
  std::deque<Swap> late;

  void land_first() {
    swap(late.front().expected, late.front().desired);
    late.pop_front();
  }

  std::set<std::string> cut_off;                           // owners whose calls fail
  std::function<bool(const std::string&)> delays_swap_of;  // an owner's next

 private:
  class Client final : public MapStore {
   public:
    Client(FakeStore& store, std::string owner) : store_(store), owner_(std::move(owner)) {}

    Text read() override {
      if (store_.cut_off.contains(owner_)) throw unavailable("the store cannot be reached");
      return store_.text_;
    }
    Text compare_and_swap(const Text& expected, const std::string& desired) override {
      read();
      if (!store_.delays_swap_of || !store_.delays_swap_of(owner_)) return store_.swap(expected, desired);
      store_.late.push_back({expected, desired});
      throw unavailable("the swap has timed out");
    }
    std::string describe() const override { return "the store"; }

   private:
    FakeStore& store_;
    std::string owner_;
  };

  MapStore::Text swap(const MapStore::Text& expected, const std::string& desired) {
    if (text_ != expected) return text_;
    layout_ = parse_layout(desired);
    return text_ = desired;
  }

  MapStore::Text text_;
  Layout layout_;
};

}  // namespace tensorhold::sim
