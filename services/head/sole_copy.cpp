// A static cluster's member, which has the only copy of one partition.
#include "core/fail.h"
#include "services/head/copies.h"

namespace tensorhold {
namespace {

class SoleCopy final : public Copies {
 public:
  SoleCopy(const CopyMeans& means, Quarters quarters, Recovered recovered)
      : host_(*means.host), copy_(means, std::move(quarters), std::move(recovered)) {
    copy_.lead(nullptr);
  }

  Copy* served(PartitionId partition) override { return partition == host_.self ? &copy_ : nullptr; }
  std::vector<Copy*> all() override { return {&copy_}; }

  Future<Answer> serve(const IncomingPtr& /*incoming*/, const op::Relay& /*relay*/) override {
    throw is_static();
  }
  Future<Answer> serve(const IncomingPtr& /*incoming*/, const op::Rearrange& /*rearrange*/) override {
    throw is_static();
  }
  void on_tick(Time now) override { copy_.on_tick(now); }
  Time next_tick() const override { return copy_.next_tick(); }
  void halt() override { copy_.halt(); }

  report::Partitions report() override {
    const std::string& name = host_.name();
    return {.version = 0,
            .copies = 1,
            .partitions = {{host_.self, name, {name}, {name}, 0, copy_.partition().bytes(), "ok"}},
            .owners = {{name, host_name(), "up"}}};
  }

 private:
  static Error is_static() {
    return conflict("this cluster is static, with one copy on each member; start its owners with --etcd");
  }

  const Host& host_;
  Copy copy_;
};

}  // namespace

std::unique_ptr<Copies> sole_copy(const CopyMeans& means, Quarters quarters, Recovered recovered) {
  return std::make_unique<SoleCopy>(means, std::move(quarters), std::move(recovered));
}

}  // namespace tensorhold
