# Operations on embedding tables.
@0xf29d3bf2eeebccf2;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".ObjectKey;
using import "/protocol/codec/common.capnp".Setting;

struct Tables {
  union {
    unset @0 :Void;
    rows @1 :Rows;   # -> numbers, for each table: the rows removed or counted, or else 0
    scan @2 :Scan;   # -> numbers: the rows in the payload, then the next cursor, if there is one
  }
}

struct Rows {
  # One atomic turn on this owner's shards of several tables, none of them twice. For each, the request's
  # payload has the ids as int64, and then the rows of a push or an assign; the reply's has those of a read.
  # The ids are distinct, and all this owner's. Every shard counts every push as a step, even with no ids.
  action @0 :Action;
  batches @1 :List(Batch);

  enum Action {
    pull @0;
    peek @1;              # a pull that stores, admits and refreshes nothing
    push @2;
    assign @3;
    remove @4;
    count @5;
  }

  struct Batch {
    table @0 :ObjectKey;
    ids @1 :Int64;        # how many
    dtype @2 :UInt8;      # of the rows
    settings @3 :List(Setting);  # of a push: tunables for this step alone
  }
}

struct Scan {
  # The next rows in the order of their mixed ids. The reply's payload has their ids, then their weights.
  table @0 :ObjectKey;
  cursor @1 :UInt64;      # 0 to begin
}
