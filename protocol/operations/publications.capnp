# Operations on published versions.
@0xa910454a8c668e87;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/protocol/codec/common.capnp".Piece;
using import "/protocol/codec/common.capnp".Ref;

struct Publications {
  union {
    unset @0 :Void;
    publish @1 :Publish;  # at the name's home. -> number, the version
    latest @2 :Latest;    # at the name's home. -> value, held: None, or (version, keys, reference)
    select @3 :Select;    # -> done, with the tensors in the payload
  }
}

struct Publish {
  name @0 :Text;
  ref @1 :Ref;            # to a dict of tensors on the same owner
  version @2 :Int64;
  exact @3 :Bool;         # if not, the version is at least that, and at least one more than the current
}

struct Latest {
  # Each of the reply's keys is a tuple of its name, the number of its dtype, and its extents.
  name @0 :Text;
  least @1 :UInt64;       # the lowest version that will do
  otherwise @2 :Otherwise;

  enum Otherwise {
    fail @0;
    wait @1;
    none @2;
  }
}

struct Select {
  ref @0 :Ref;            # to a dict of tensors
  pieces @1 :List(Piece);  # `slice` is a place in the dict
}
