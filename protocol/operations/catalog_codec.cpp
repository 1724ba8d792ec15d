#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::Catalog::Builder to, const op::Bind& bind) {
  auto body = to.initBind();
  body.setName(text(bind.name));
  write(body.initRef(), bind.ref);
}

void write_operation(wire::Catalog::Builder to, const op::Lookup& lookup) { to.setLookup(text(lookup.name)); }

void write_operation(wire::Catalog::Builder to, const op::Open& open) {
  auto body = to.initOpen();
  body.setName(text(open.name));
  body.setClaim(open.claim);
  body.setTable(open.table);
}

void write_operation(wire::Catalog::Builder to, const op::CreateShard& shard) {
  auto body = to.initCreateShard();
  write(body.initSet(), shard.set);
  write(body.initSpec(), shard.spec);
  body.setHomeHistory(shard.home_history);
}

void write_operation(wire::Catalog::Builder to, const op::Commit& commit) {
  auto body = to.initCommit();
  write(body.initSet(), commit.set);
  body.setIncarnations(array(commit.incarnations));
}

void write_operation(wire::Catalog::Builder to, const op::Unname& unname) { to.setUnname(text(unname.name)); }

void write_operation(wire::Catalog::Builder to, const op::ListGenerations& list) {
  auto body = to.initListGenerations();
  body.setName(text(list.name));
  body.setHomeHistory(list.home_history);
}

void write_operation(wire::Catalog::Builder to, const op::Remove& remove) {
  write(to.initRemove(), remove.set);
}

void write_operation(wire::Catalog::Builder to, const op::Configure& configure) {
  auto body = to.initConfigure();
  write(body.initSet(), configure.set);
  write(body.initChanges(count(configure.changes)), configure.changes);
}

}  // namespace

bool write_catalog(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::CatalogFamily(), operation,
                      [&](const auto& member) { write_operation(to.initCatalog(), member); });
}

Operation read(wire::Catalog::Reader from) {
  switch (from.which()) {
    case wire::Catalog::BIND:
      return op::Bind{text(from.getBind().getName()), read(from.getBind().getRef())};
    case wire::Catalog::LOOKUP:
      return op::Lookup{text(from.getLookup())};
    case wire::Catalog::OPEN: {
      const auto body = from.getOpen();
      return op::Open{text(body.getName()), body.getClaim(), body.getTable()};
    }
    case wire::Catalog::CREATE_SHARD: {
      const auto body = from.getCreateShard();
      return op::CreateShard{read(body.getSet()), read(body.getSpec()), body.getHomeHistory()};
    }
    case wire::Catalog::COMMIT:
      return op::Commit{read(from.getCommit().getSet()), numbers(from.getCommit().getIncarnations())};
    case wire::Catalog::UNNAME:
      return op::Unname{text(from.getUnname())};
    case wire::Catalog::LIST_GENERATIONS: {
      const auto body = from.getListGenerations();
      return op::ListGenerations{text(body.getName()), body.getHomeHistory()};
    }
    case wire::Catalog::REMOVE:
      return op::Remove{read(from.getRemove())};
    case wire::Catalog::CONFIGURE:
      return op::Configure{read(from.getConfigure().getSet()), read(from.getConfigure().getChanges())};
    case wire::Catalog::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
