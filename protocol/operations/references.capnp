# Operations on objects that are held by reference.
@0x89a643dc54adf6ed;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".Node;
using import "/protocol/codec/common.capnp".Ref;

struct References {
  union {
    unset @0 :Void;
    put @1 :Put;            # makes the object (origin, id) and the caller's fork. -> created
    fetch @2 :Ref;          # waits for the value. -> value, held if it contains references
    fetchType @3 :Ref;      # -> value, a str
    fork @4 :Fork;          # -> done, once the object has been created
    drop @5 :List(UInt64);  # the caller's forks; unknown ones are passed over. -> done
    share @6 :Share;        # -> number, the ticket
    adopt @7 :Adopt;        # makes the caller a fork. -> adopted
  }
}

struct Put {
  value @0 :List(Node);
  gpu @1 :UInt16;         # where its tensors are kept, as in SetSpec
}

struct Fork {
  ref @0 :Ref;
  name @1 :Text;          # the name that this fork is held for, if any
}

struct Share {
  ref @0 :Ref;
  ttl @1 :Int64;
  uses @2 :UInt32;
}

struct Adopt {
  ticket @0 :UInt64;
  incarnation @1 :UInt64;
}
