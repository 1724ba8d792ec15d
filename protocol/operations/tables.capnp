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
    changes @3 :Changes;  # -> numbers: see there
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
  withState @2 :Bool;     # the payload goes on with their optimizer state, their counts and their ages
}

struct Changes {
  # The next of a shard's changes: first the removals, in their order, and then the rows, as in a Scan. The
  # reply's numbers are the log's id and its position; the removed ids and the rows in the payload; and, unless
  # this was the end, the next `removals` and `place`. The payload has the removed ids, the rows' ids, and
  # their weights as float32.
  table @0 :ObjectKey;
  log @1 :UInt64;         # the id of the log that the positions are in; 0 for any, which may start one
  all @2 :Bool;           # all rows and no removals, whatever `since` is
  since @3 :UInt64;       # a position
  removals @4 :UInt64;    # the position up to which the reader has the removals
  place @5 :UInt64;       # 0 to begin
}
