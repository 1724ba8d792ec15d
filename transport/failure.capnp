# An error, as it travels in a welcome, a reply or a reply's body.
@0xeb29920d06f8978d;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

struct Failure {
  code @0 :UInt8;         # tensorhold::Code
  outcome @1 :UInt8;      # tensorhold::Outcome
  message @2 :Text;
  owner @3 :Text;
  type @4 :Text;
  text @5 :Text;
  traceback @6 :Text;
}
