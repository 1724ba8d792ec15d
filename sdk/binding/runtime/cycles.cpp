#include "binding/runtime/cycles.h"

#include <absl/container/flat_hash_map.h>

#include <map>
#include <vector>

#include "binding/runtime/hosting.h"
#include "client/state.h"
#include "core/internals.h"
#include "rref/value/leaves.h"

namespace tensorhold::python {
namespace {

// See Note [Cycles].
class HoldingGraph {
 public:
  explicit HoldingGraph(Holder& holder)
      : holder_(holder), lease_(holder.requester().standing(holder.local()->owner()).lease) {}

  void release_garbage() {
    const std::vector<LocalObjects::Entry> suspects = held_only_here();
    if (suspects.empty()) return;
    exclude_modules();
    for (const LocalObjects::Entry& entry : suspects) objects_[entry.id] = add_node(kHeldFromOutside);
    for (const LocalObjects::Entry& entry : suspects) add_edges_of(entry);
    walk_python();
    if (handles_.empty()) return;

    const std::vector<LocalObjects::Entry> still = held_only_here();
    for (const LocalObjects::Entry& entry : still) {
      const auto node = objects_.find(entry.id);
      const auto* hosted = entry.value.get().get_if<Hosted>();
      // A call that waits for its turn has the instance, and may have no fork.
      const bool is_wanted = hosted != nullptr && hosted->instance.use_count() > 1;
      if (node != objects_.end() && !is_wanted) nodes_[node->second].holders = entry.forks;
    }
    mark_what_is_held();
    for (const auto& [node, ref] : handles_) {
      if (!nodes_[node].is_held) ref->release();
    }
  }

 private:
  using Index = std::size_t;
  static constexpr std::int64_t kHeldFromOutside = INT64_MAX;
  static constexpr Index kExcluded = SIZE_MAX;

  struct Node {
    std::int64_t holders = 0;
    std::int64_t found_holders = 0;
    bool is_held = false;
    std::vector<Index> next;
  };

  std::vector<LocalObjects::Entry> held_only_here() const {
    return take_result(holder_.local()->held_only_here(lease_));  // the loop never needs the GIL
  }

  // They live on anyway, and lead to nearly everything.
  void exclude_modules() {
    for (const auto [name, module] : nb::borrow<nb::dict>(PyImport_GetModuleDict())) {
      if (PyModule_Check(module.ptr())) seen_[PyModule_GetDict(module.ptr())] = kExcluded;
    }
  }

  Index add_node(std::int64_t holders) {
    nodes_.push_back({holders});
    return nodes_.size() - 1;
  }

  void add_edge(Index from, Index to) {
    if (to == kExcluded) return;
    nodes_[from].next.push_back(to);
    ++nodes_[to].found_holders;
  }

  void add_edges_of(const LocalObjects::Entry& entry) {
    const Index from = objects_.at(entry.id);
    if (PyObject* const instance = hosted_object(entry.value.get())) return add_edge(from, node_of(instance));
    for_each_leaf(entry.value.get(), [&](const Value& leaf) {
      if (const auto* ref = leaf.get_if<RRef>()) add_edge(from, node_of(*ref));
    });
  }

  Index node_of(const RRef& ref) {
    if (ref.released()) return kExcluded;
    const std::shared_ptr<Fork>& fork = fork_of(ref);
    const auto object = objects_.find(fork->object());
    if (object == objects_.end() || !is_in_table(*fork)) return kExcluded;
    if (const auto known = seen_.find(fork.get()); known != seen_.end()) return known->second;
    const Index node = seen_[fork.get()] = add_node(fork.use_count());
    add_edge(node, object->second);
    return node;
  }

  bool is_in_table(const Fork& fork) const {
    const Future<Confirmation>& confirmation = fork.confirmation();
    if (&fork.holder() != &holder_ || !confirmation.done() || state_of(confirmation)->error() != nullptr)
      return false;
    return fork.local() || confirmation.get().lease == lease_;
  }

  Index node_of(PyObject* object) {
    if (PyType_Check(object) || PyModule_Check(object)) return kExcluded;
    if (Py_TYPE(object) != handle_type_ && PyObject_GC_IsTracked(object) == 0) return kExcluded;
    const auto [known, is_new] = seen_.try_emplace(object, nodes_.size());
    if (is_new) unwalked_.emplace_back(object, add_node(Py_REFCNT(object)));
    return known->second;
  }

  void walk_python() {
    const visitproc visit = [](PyObject* referent, void* found) {
      static_cast<std::vector<PyObject*>*>(found)->push_back(referent);
      return 0;
    };
    for (std::vector<PyObject*> referents; !unwalked_.empty(); referents.clear()) {
      const auto [object, node] = unwalked_.back();
      unwalked_.pop_back();
      if (Py_TYPE(object) == handle_type_) {
        if (!nb::inst_ready(object)) continue;
        RRef* const ref = nb::inst_ptr<RRef>(object);
        handles_.emplace_back(node, ref);
        add_edge(node, node_of(*ref));
      } else if (void* const traverse = PyType_GetSlot(Py_TYPE(object), Py_tp_traverse)) {
        reinterpret_cast<traverseproc>(traverse)(object, visit, &referents);
        for (PyObject* const referent : referents) add_edge(node, node_of(referent));
      }
    }
  }

  void mark_what_is_held() {
    std::vector<Index> held;
    for (Index node = 0; node < nodes_.size(); ++node) {
      if (nodes_[node].holders != nodes_[node].found_holders) held.push_back(node);
    }
    while (!held.empty()) {
      Node& node = nodes_[held.back()];
      held.pop_back();
      if (!std::exchange(node.is_held, true)) held.insert(held.end(), node.next.begin(), node.next.end());
    }
  }

  Holder& holder_;
  const LeaseId lease_;
  const PyTypeObject* const handle_type_ = reinterpret_cast<PyTypeObject*>(nb::type<RRef>().ptr());
  std::vector<Node> nodes_;
  std::map<ObjectId, Index> objects_;
  absl::flat_hash_map<const void*, Index> seen_;  // Python's objects, and forks
  std::vector<std::pair<PyObject*, Index>> unwalked_;
  std::vector<std::pair<Index, RRef*>> handles_;
};

}  // namespace

void collect_cycles(const Client& owners_own) {
  Holder& holder = *state_of(owners_own)->holder;
  holder.requester().require_open();
  HoldingGraph(holder).release_garbage();
}

}  // namespace tensorhold::python
