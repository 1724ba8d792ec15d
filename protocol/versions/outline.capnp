# What describes a published version. Checkpoints and journals store an Outline, so its fields never change.
@0xd3c1b7a05e9f4a21;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".Node;

struct Outline {
  keys @0 :List(Key);
  streams @1 :List(Stream);
  extras @2 :List(Extra);
  meta @3 :Data;                # a FlatValue, or nothing

  struct Key {
    name @0 :Text;
    dtype @1 :UInt8;
    shape @2 :List(Int64);
    pieces @3 :List(Piece);
    tiedTo @4 :Int32 = -1;      # an earlier key with the very same bytes
  }

  struct Piece {
    # A block of the key, in row-major order from the byte `at` of a stream on, which is a multiple of 16.
    offset @0 :List(Int64);     # both are absent for the whole key
    extent @1 :List(Int64);
    stream @2 :UInt32;
    at @3 :UInt64;
  }

  struct Stream {
    # Part i has its bytes from i * partBytes on. A part leaves out the padding at its end.
    rank @0 :UInt32;
    bytes @1 :UInt64;
    partBytes @2 :UInt64;       # a multiple of 16
  }

  struct Extra {
    name @0 :Text;
    value @1 :Data;             # a FlatValue
  }
}

struct FlatValue {
  nodes @0 :List(Node);
  payload @1 :Data;
}

struct RankTask {
  stream @0 :Outline.Stream;
  sends @1 :List(UInt32);       # keys, by their places in the rank's offer
  proofs @2 :List(Proof);

  struct Proof {
    key @0 :UInt32;
    offset @1 :List(Int64);     # within the rank's piece
    extent @2 :List(Int64);
  }
}
