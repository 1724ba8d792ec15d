// What describes parameter sets and tables, to and from the wire.
#include "core/overloaded.h"
#include "protocol/codec/fields.h"

namespace tensorhold::codec {
namespace {

void write_consistency(wire::SetSpec::Consistency::Builder to, const Consistency& consistency) {
  if (const auto* bounded = std::get_if<Bounded>(&consistency)) to.setBounded(bounded->staleness);
  if (const auto* sync = std::get_if<Sync>(&consistency)) {
    auto body = to.initSync();
    body.setWorkers(sync->workers);
    body.setMinWorkers(sync->min_workers.value_or(0));
    body.setGrace(sync->grace.value_or(kForever).count());
  }
}

void write_table(wire::SetSpec::Table::Builder to, const TableSpec& table) {
  to.setDim(table.dim);
  to.setAdmitAfter(table.admit_after);
  to.setTtl(table.ttl.value_or(kForever).count());
  to.setMaxRows(table.max_rows.value_or(0));
  to.setSalt(table.salt);
  to.setDtype(byte(table.dtype));
  to.setLfu(table.evict == Eviction::kLfu);
  std::visit(Overloaded{
                 [&](Zeros) { to.setZeros(); },
                 [&](const Constant& constant) { to.setConstant(constant.value); },
                 [&](const Normal& normal) {
                   to.setNormal(normal.std);
                   to.setSeed(normal.seed);
                 },
                 [&](const Uniform& uniform) {
                   auto range = to.initUniform();
                   range.setLow(uniform.low);
                   range.setHigh(uniform.high);
                   to.setSeed(uniform.seed);
                 },
             },
             table.init);
}

template <class T>
std::optional<T> unless(T none, T value) {
  return value != none ? std::optional(value) : std::nullopt;
}

Consistency read_consistency(wire::SetSpec::Consistency::Reader from) {
  switch (from.which()) {
    case wire::SetSpec::Consistency::ASYNC:
      return Async{};
    case wire::SetSpec::Consistency::SYNC:
      return Sync{from.getSync().getWorkers(), unless<std::int64_t>(0, from.getSync().getMinWorkers()),
                  unless(kForever, Duration(from.getSync().getGrace()))};
    case wire::SetSpec::Consistency::BOUNDED:
      return Bounded{from.getBounded()};
    default:
      throw invalid_argument("its consistency is unknown");
  }
}

Initializer read_initializer(wire::SetSpec::Table::Reader from) {
  switch (from.which()) {
    case wire::SetSpec::Table::ZEROS:
      return Zeros{};
    case wire::SetSpec::Table::CONSTANT:
      return Constant{from.getConstant()};
    case wire::SetSpec::Table::NORMAL:
      return Normal{from.getNormal(), from.getSeed()};
    case wire::SetSpec::Table::UNIFORM:
      return Uniform{from.getUniform().getLow(), from.getUniform().getHigh(), from.getSeed()};
    default:
      throw invalid_argument("its initializer is unknown");
  }
}

TableSpec read_table(wire::SetSpec::Table::Reader from) {
  return {from.getDim(),
          read_initializer(from),
          from.getAdmitAfter(),
          unless(kForever, Duration(from.getTtl())),
          unless<std::int64_t>(0, from.getMaxRows()),
          from.getSalt(),
          dtype(from.getDtype()),
          from.getLfu() ? Eviction::kLfu : Eviction::kLru};
}

}  // namespace

void write(wire::SetSpec::Builder to, const SetSpec& spec) {
  fill(to.initKeys(count(spec.keys)), spec.keys, [](auto item, const SetSpec::Key& key) {
    item.setName(text(key.name));
    item.setShape(array(key.shape));
    item.setDtype(byte(key.dtype));
    item.setTrainable(key.trainable);
    item.setDecay(key.decay);
  });
  fill(to.initSlices(count(spec.slices)), spec.slices, [](auto item, const SetSpec::Slice& slice) {
    item.setKey(slice.key);
    item.setPartition(slice.partition);
    item.setFirst(slice.first);
    item.setCount(slice.count);
  });
  write_consistency(to.getConsistency(), spec.consistency);
  to.setGpu(gpu(spec.device));
  write(to.initFirstSettings(count(spec.first_settings)), spec.first_settings);
  fill(to.initMetadata(count(spec.metadata)), spec.metadata, [](auto item, const auto& remark) {
    item.setKey(text(remark.first));
    item.setValue(text(remark.second));
  });
  if (spec.table) write_table(to.initTable(), *spec.table);
  if (!spec.optimizer) return;
  auto optimizer = to.initOptimizer();
  optimizer.setKind(byte(spec.optimizer->kind()));
  write(optimizer.initSettings(count(spec.optimizer->settings())), spec.optimizer->settings());
}

SetSpec read(wire::SetSpec::Reader from) {
  SetSpec spec;
  spec.keys = each(from.getKeys(), [](auto key) {
    return SetSpec::Key{text(key.getName()), numbers(key.getShape()), dtype(key.getDtype()),
                        key.getTrainable(), key.getDecay()};
  });
  spec.slices = each(from.getSlices(), [](auto slice) {
    return SetSpec::Slice{slice.getKey(), slice.getPartition(), slice.getFirst(), slice.getCount()};
  });
  if (from.hasOptimizer()) {
    const auto optimizer = from.getOptimizer();
    spec.optimizer.emplace(static_cast<Optimizer::Kind>(optimizer.getKind()), read(optimizer.getSettings()));
  }
  spec.consistency = read_consistency(from.getConsistency());
  spec.device = device(from.getGpu());
  spec.first_settings = read(from.getFirstSettings());
  for (auto remark : from.getMetadata()) spec.metadata[text(remark.getKey())] = text(remark.getValue());
  if (from.hasTable()) spec.table = read_table(from.getTable());
  return spec;
}

void write(wire::ObjectKey::Builder to, const ObjectKey& key) {
  to.setName(text(key.name));
  to.setGeneration(key.generation);
  to.setIncarnation(key.incarnation);
}

ObjectKey read(wire::ObjectKey::Reader from) {
  return {text(from.getName()), from.getGeneration(), from.getIncarnation()};
}

void write(capnp::List<wire::Setting>::Builder to, const Optimizer::Settings& settings) {
  fill(to, settings, [](auto item, const auto& setting) {
    item.setName(text(setting.first));
    item.setValue(setting.second);
  });
}

Optimizer::Settings read(capnp::List<wire::Setting>::Reader from) {
  Optimizer::Settings settings;
  for (auto setting : from) settings[text(setting.getName())] = setting.getValue();
  return settings;
}

void write(capnp::List<wire::Piece>::Builder to, const op::SetRequest::Pieces& pieces) {
  fill(to, pieces, [](auto item, const op::SetRequest::Piece& piece) {
    item.setSlice(piece.slice);
    item.setDtype(byte(piece.dtype));
  });
}

op::SetRequest::Pieces read(capnp::List<wire::Piece>::Reader from) {
  return each<Recycling>(
      from, [](auto item) { return op::SetRequest::Piece{item.getSlice(), dtype(item.getDtype())}; });
}

}  // namespace tensorhold::codec
