#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_operation(wire::Tables::Builder to, const op::Rows& rows) {
  auto body = to.initRows();
  body.setAction(static_cast<wire::Rows::Action>(rows.action));
  fill(body.initBatches(count(rows.batches)), rows.batches, [](auto item, const op::Rows::Batch& batch) {
    write(item.initTable(), batch.table);
    item.setIds(batch.ids);
    item.setDtype(byte(batch.dtype));
    write(item.initSettings(count(batch.settings)), batch.settings);
  });
}

void write_operation(wire::Tables::Builder to, const op::Scan& scan) {
  auto body = to.initScan();
  write(body.initTable(), scan.set);
  body.setCursor(scan.cursor);
  body.setWithState(scan.with_state);
}

void write_operation(wire::Tables::Builder to, const op::Changes& changes) {
  auto body = to.initChanges();
  write(body.initTable(), changes.table);
  body.setLog(changes.log);
  body.setAll(changes.all);
  body.setSince(changes.since);
  body.setRemovals(changes.removals);
  body.setPlace(changes.place);
}

}  // namespace

bool write_tables(wire::Operation::Builder to, const Operation& operation) {
  return visit_family(op::TableFamily(), operation,
                      [&](const auto& member) { write_operation(to.initTables(), member); });
}

Operation read(wire::Tables::Reader from) {
  switch (from.which()) {
    case wire::Tables::ROWS: {
      const auto body = from.getRows();
      const auto batch = [](auto item) {
        return op::Rows::Batch{read(item.getTable()), item.getIds(), dtype(item.getDtype()),
                               read(item.getSettings())};
      };
      return op::Rows{enumerator(body.getAction(), op::Rows::Action::kCount), each(body.getBatches(), batch)};
    }
    case wire::Tables::SCAN: {
      const auto body = from.getScan();
      return op::Scan{read(body.getTable()), body.getCursor(), body.getWithState()};
    }
    case wire::Tables::CHANGES: {
      const auto body = from.getChanges();
      return op::Changes{read(body.getTable()), body.getLog(),      body.getAll(),
                         body.getSince(),       body.getRemovals(), body.getPlace()};
    }
    case wire::Tables::UNSET:
      break;
  }
  throw unknown_operation();
}

}  // namespace tensorhold::codec
