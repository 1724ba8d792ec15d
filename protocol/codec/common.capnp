# The values, references and specs that several families of operations carry.
@0x8301d4c1449d111f;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

# --- Values and references ---

struct Node {
  # A value is a list of nodes: each container, then its items. A dict's are key, value, key, value,
  # and a key is a text or an int.
  # Tensors and long strings lie in the payload in the same order, each at the next multiple of 16
  # bytes, row-major and little-endian.
  union {
    unset @0 :Void;
    none @1 :Void;
    bool @2 :Bool;
    int @3 :Int64;
    float @4 :Float64;
    text @5 :Text;
    longText @6 :UInt64;  # bytes in the payload
    bytes @7 :UInt64;     # likewise
    tensor :group {
      dtype @8 :UInt8;    # tensorhold::DType
      shape @9 :List(Int64);
    }
    ref @10 :Ref;         # the sender keeps its own fork until the reply, or the forget, shows this one made
    list @11 :UInt64;     # items
    tuple @12 :UInt64;
    dict @13 :UInt64;     # entries
  }
}

struct ObjectId {
  origin @0 :UInt64;
  request @1 :UInt64;
}

struct Ref {
  # An owner that lacks the object tells why. If `incarnation` is another, it restarted. If it is its
  # own, or that origin's requests up to this one are admitted or settled, the object is gone. Otherwise
  # the object is still to come, and is waited for.
  owner @0 :UInt32;
  object @1 :ObjectId;
  incarnation @2 :UInt64; # 0 until the sender has seen its fork confirmed
  fork @3 :UInt64;        # the sender's, if it holds it under the lease that this message goes under
}

# --- Parameter sets and tables ---

struct ObjectKey {
  name @0 :Text;
  generation @1 :UInt64;  # random, so that a late request never reaches a later object of the same name
  incarnation @2 :UInt64; # the incarnation that took the shard, or its history, which tells a lost shard from
                          # a dropped one. 1 if the home has been rolled back
}

struct Piece {
  slice @0 :UInt32;       # rising within a list
  dtype @1 :UInt8;
}

struct Setting {
  name @0 :Text;
  value @1 :Float64;
}

struct SetSpec {
  keys @0 :List(Key);
  slices @1 :List(Slice);
  optimizer @2 :Optimizer;
  consistency :union {    # unless it is async, every slice is at the home
    async @3 :Void;
    sync @4 :Sync;
    bounded @5 :Int64;    # the staleness
  }
  table @6 :Table;        # if set, this is a table: it has no keys or slices, and a shard in every partition
  gpu @7 :UInt16;         # 0 for host memory, or 1 + the number of the CUDA device on each owner
  firstSettings @8 :List(Setting);  # all the tunables as at its creation; empty until one is changed
  metadata @9 :List(Remark);

  struct Remark {
    key @0 :Text;
    value @1 :Text;
  }

  struct Key {
    name @0 :Text;
    shape @1 :List(Int64);
    dtype @2 :UInt8;      # as given at creation; a trainable key is stored as float32, unless it is float64
    trainable @3 :Bool;
    decay @4 :Bool;
  }

  struct Slice {
    # A run of one key's elements. The slices cover the keys in order.
    key @0 :UInt32;
    partition @1 :UInt32;
    first @2 :Int64;
    count @3 :Int64;
  }

  struct Optimizer {
    kind @0 :UInt8;       # tensorhold::Optimizer::Kind
    settings @1 :List(Setting);
  }

  struct Sync {
    workers @0 :Int64;
    minWorkers @1 :Int64; # 0 for all
    grace @2 :Int64;
  }

  struct Table {
    dim @0 :Int64;
    admitAfter @1 :Int64;
    ttl @2 :Int64;
    maxRows @3 :Int64;    # 0 for no limit
    seed @4 :UInt64;
    union {
      zeros @5 :Void;
      constant @6 :Float64;
      normal @7 :Float64; # the standard deviation
      uniform :group {
        low @8 :Float64;
        high @9 :Float64;
      }
    }
    salt @10 :UInt64;
    dtype @11 :UInt8;     # that rows are stored in
    lfu @12 :Bool;        # whether the least often used rows are evicted, and not the least recently used
  }
}
