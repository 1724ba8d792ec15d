# The Tensorhold protocol, version 4. docs/protocol.md tells the same story from the top. This file has the
# transport's messages; protocol/codec/body.capnp has the bodies of requests and replies.
#
# A message is one frame of a link: a header of at most 64 MiB, and a raw payload, which may be empty. The
# header is a Message in Cap'n Proto's unpacked stream framing, or the short form of one (short_form.h).
# Any message may be lost, repeated, late, or reach a later incarnation of its owner.
#
# Peers of two versions do not talk, so only Hello and Welcome, which say so, must keep their ordinals.
# Durations are in nanoseconds; 2^63 - 1 means for ever.
@0xd3f1a7c45b92e681;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

using import "/transport/failure.capnp".Failure;

struct Message {
  union {
    unset @0 :Void;
    hello @1 :Hello;
    welcome @2 :Welcome;
    data @3 :Segment;
    ack @4 :Ack;
    probe @5 :Probe;
    status @6 :Status;
    bye @7 :UInt64;
    # Client to owner: ends this lease, and is answered with Refused. Harmless when repeated.
    refused @8 :Refused;
    heartbeat @9 :Heartbeat;
  }
}

# --- Leases ---

struct Hello {
  # Client to owner, repeated until a Welcome comes. While the lease that it opened lives, a repeat
  # gets the same Welcome. Later it opens a lease whose id no client uses, and which expires.
  protocol @0 :UInt32;
  cluster @1 :UInt64;     # the id of the client's map; 0 if it has none yet
  member @2 :Text;        # whom the client means to reach; empty for anyone
  origin @3 :UInt64;      # the client's incarnation
  term @4 :UInt64;        # counts the client's attempts at a lease with this owner
  ttl @5 :Int64;          # 0 asks only for the map, and opens no lease
  holder @6 :Text;
  host @7 :Text;
  pid @8 :UInt32;
  partition @9 :Int32 = -1;  # in a replicated cluster each partition has leases of its own, with its head
}

struct Welcome {
  # Owner to client. Ignored unless it answers the term that the client is waiting on.
  protocol @0 :UInt32;
  term @1 :UInt64;
  lease @2 :UInt64;       # random; 0 if none was asked for, or it was refused
  refusal @3 :Failure;
  incarnation @4 :UInt64;
  cluster @5 :UInt64;
  version @6 :UInt64;     # of the map
  members @7 :List(Member);  # one that has left has no address
  member @8 :UInt32;      # the sender's place in `members`
  windowBytes @9 :UInt64;
  windowPackets @10 :UInt32;
  maxPayloadBytes @11 :UInt64;
  history @12 :History;
  shareBytes @13 :UInt64; # what the lease may have in unanswered requests, and in waiting replies; 0 for any
  rendezvous @14 :UInt64; # where the owner takes regions, if it does; see "Shared memory" below
  partition @15 :Int32 = -1;  # the hello's. With no lease and no refusal, this owner is not its head. With a
                              # lease, `incarnation` and `history` are those of the head's time in office
  heads @16 :List(UInt32);    # by partition; none in a static cluster
  down @17 :List(UInt32);
  keepsState @18 :Bool;       # named objects can outlive this process, on its disk or in other copies

  struct Member {
    name @0 :Text;
    address @1 :Text;
  }
}

struct Refused {
  # Owner to client: the answer to any message under a lease that the owner does not know. Final for
  # that lease. The incarnation tells an ended lease from a restarted owner.
  lease @0 :UInt64;
  incarnation @1 :UInt64;
  history @2 :History;
  uptime @3 :Int64;       # a request that was first sent more lately than this reached no earlier incarnation
  farewell @4 :Farewell;  # if the owner is stopping
}

struct History {
  # An owner's named objects have one history for as long as nothing is lost. A client that finds another under
  # a new lease, or an entry below one that it has seen, tells its user before any request on them.
  id @0 :UInt64;
  start @1 :Text;         # for people: what the owner went back to when this history began
  entry @2 :UInt64;       # the last one that this incarnation started with
  marksAll @3 :Bool;      # nothing has been written since the loss, so a new client is told before any request
  marked @4 :List(UInt64);  # or else before one on these objects: the XXH64 of their names
}

struct Farewell {
  # Which requests did not run. The client sends them again, in order, to the next incarnation.
  admitted @0 :UInt64;    # all after this one
  deferred @1 :List(UInt64);  # and these
}

struct Heartbeat {
  # Owner to owner in a replicated cluster, every 50 ms. It needs no lease, and is not answered.
  cluster @0 :UInt64;
  from @1 :UInt32;
  incarnation @2 :UInt64;
  hearsYou @3 :Bool;
  version @4 :UInt64;     # of the sender's map
  map @5 :Text;           # that map, if the receiver's is older
}

# --- Delivery ---
#
# Each lease has one stream of packets in each direction, numbered from 1. A packet is taken only if its
# number is the next; an earlier one is a repeat and a later one has overtaken a loss, and both are
# dropped. So no number is ever taken twice. `ack` is the last number taken. The sender keeps each packet
# until it is acknowledged, and stays within the window. Every message renews its lease.

struct Segment {
  lease @0 :UInt64;
  number @1 :UInt64;
  ack @2 :UInt64;
  union {
    unset @3 :Void;
    request @4 :Request;
    reply @5 :Reply;
    chunk @6 :UInt64;
    # The next bytes of the payload of this request, or of its reply. All chunks but the last are
    # multiples of 16 bytes long, and the first rides with the request or reply itself.
    forget @7 :UInt64;
    # Client to owner: the client has no more use for this request. It is not started, its reply is
    # not sent, and what a held reply kept is let go. Work that has started finishes.
    callOff @11 :UInt64;
    # Client to owner: likewise, but the reply is sent, so the client learns what became of the request.
    sharing @9 :Sharing;
  }
  remaining @8 :Int64;
  # Of a request: the time to its deadline, written anew each time it is sent. A request that the
  # client has given up keeps its number and goes with 0, which cancels it.
  place @10 :Place;
  # If set, the chunk's bytes are there and not in a frame. They are read when the packet is taken, and never
  # for a repeat. In a reply, region 0 says that they are in the request's sink already.
}

struct Ack {
  # Either way, when there is no packet to carry the acknowledgement. Older ones are ignored.
  lease @0 :UInt64;
  ack @1 :UInt64;
}

struct Probe {
  # Client to owner: renews the lease and asks for a Status. Only the client can mend a connection,
  # so only the client keeps timers for loss.
  lease @0 :UInt64;
  ack @1 :UInt64;
  sent @2 :UInt64;        # the last number that the client has sent
  token @3 :Int64;        # means nothing to the owner
  resend @4 :Bool;        # send every unacknowledged packet again
  settled @5 :UInt64;     # no request up to this id is still to come; 0 while any is under way
}

struct Status {
  # Owner to client. A connection keeps order, so `ack < probed`, or a `sent` beyond what the client
  # has taken, proves a loss, and nothing is resent on suspicion. A late one at worst causes repeats.
  lease @0 :UInt64;
  ack @1 :UInt64;
  sent @2 :UInt64;
  token @3 :Int64;        # the probe's
  probed @4 :UInt64;      # the probe's `sent`
}

# --- Shared memory ---
#
# Every region is the client's: a memfd with all its pages, sealed against shrinking and growing. The client
# sends its descriptor, with a random number, as a datagram to the abstract Unix address "tensorhold-" and the
# rendezvous in 16 hex digits. Then it gives that number under its lease. A region lasts no longer than the lease.

struct Sharing {
  kind @0 :Kind;
  region @1 :UInt64;

  enum Kind {
    ring @0;              # client to owner: the client stages chunks in the first half, the owner in the second
    arrays @1;            # client to owner: requests will name places in it
    detach @2;            # client to owner
    attached @3;          # owner to client, for a ring or arrays. Until then the client puts nothing there
    refused @4;           # likewise; the bytes then go another way
  }
}

struct Place {
  region @0 :UInt64;
  offset @1 :UInt64;
  bytes @2 :UInt64;
}

# --- Requests ---

struct Request {
  # Admitted when its payload is whole, and so in the order sent. It is admitted once or never. It goes under
  # a second lease only if a Refused proves that it did not run, if running twice does no harm, or as `resent`.
  id @0 :UInt64;          # rises over all the requests of one origin; names the fork or object that it makes
  body @1 :Data;          # an Operation. If the owner cannot read it, the reply is a failure
  payloadBytes @2 :UInt64;
  traced @3 :Bool;
  file @4 :Text;          # the caller's source line, for the forks that this request makes
  line @5 :UInt32;
  unobserved @6 :Bool;    # made by an observer's hook, so the calls that it leads to are not observed either
  lent @7 :List(Place);   # of a SetRequest or Rows: the whole payload, a place for each piece. No chunk follows
  sink @8 :List(Place);   # where the reply's payload goes, tensor by tensor, if it is of that size
  call @9 :UInt64;        # the id of the first request of its call, which may go to several owners
  floor @10 :UInt64;      # of a write under a session: no such write with a lower `call` is unfinished here
  resent @11 :Bool;       # an earlier incarnation may have run it, so for a write the owner asks the session
}

struct Reply {
  # If a GPU fails while the chunks are going, a second reply with the failure ends them.
  id @0 :UInt64;
  body @1 :Data;          # a Result, unless the request failed
  failure @2 :Failure;
  payloadBytes @3 :UInt64;
  held @4 :Bool;          # the owner keeps pins or a claim until the request is forgotten or the lease ends
  movable @5 :Bool;       # the payload has only the tensors of a value, so the client may move it to a GPU whole
  elapsed @6 :Int64;      # of a traced request: from its arrival to this reply
  spans @7 :List(Span);
  entry @8 :UInt64;       # of a request on named objects: the last entry that the reply may reflect

  struct Span {
    process @0 :Text;
    name @1 :Text;
    request @2 :Text;
    start @3 :Int64;      # since the request's arrival
    duration @4 :Int64;
  }
}
