# Calls of an owner's functions, and of the methods of its objects; and barriers.
@0x97aee324652435ed;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".Node;
using import "/protocol/codec/common.capnp".Ref;

struct Functions {
  union {
    unset @0 :Void;
    call @1 :Call;   # -> value, or created
    barrier @2 :Barrier;  # -> nothing, once all parties have come
  }
}

struct Call {
  function @0 :Text;
  target @1 :Ref;         # if set, `function` is a method of this object
  arguments @2 :List(Node);  # a tuple of a list and a dict
  keepResult @3 :Bool;    # as the object (origin, id), with a fork for the caller
}

struct Barrier {
  name @0 :Text;
  parties @1 :UInt32;
}
