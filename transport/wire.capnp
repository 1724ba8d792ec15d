# The Tensorhold protocol, version 2. docs/protocol.md tells the same story from the top.
#
# A ZeroMQ message holds one or more pairs of frames: a Message, in Cap'n Proto's unpacked stream framing
# and at most 64 MiB long, then its raw payload, which may be empty. The last frame is left out if it is.
# Any message may be lost, repeated, late, or reach a later incarnation of its owner.
#
# Peers of two versions do not talk, so only Hello and Welcome, which say so, must keep their ordinals.
# Durations are in nanoseconds; 2^63 - 1 means for ever.
@0xd3f1a7c45b92e681;

using Cxx = import "/capnp/c++.capnp";
$Cxx.namespace("tensorhold::wire");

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
}

struct Welcome {
  # Owner to client. Ignored unless it answers the term that the client is waiting on.
  protocol @0 :UInt32;
  term @1 :UInt64;
  lease @2 :UInt64;       # random; 0 if none was asked for, or it was refused
  refusal @3 :Failure;
  incarnation @4 :UInt64;
  cluster @5 :UInt64;
  epoch @6 :UInt64;
  members @7 :List(Member);
  member @8 :UInt32;      # the sender's place in `members`
  windowBytes @9 :UInt64;
  windowPackets @10 :UInt32;
  maxPayloadBytes @11 :UInt64;
  history @12 :History;
  shareBytes @13 :UInt64; # what the lease may have in unanswered requests, and in waiting replies; 0 for any
  rendezvous @14 :UInt64; # where the owner takes regions, if it does; see "Shared memory" below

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
  farewell @4 :Farewell;  # if a clean stop ended the lease. The next incarnation gives the same one
}

struct History {
  # An owner's named objects have one history for as long as nothing is lost: across clean stops, but not
  # across a crash. A client that finds another under a new lease tells its user, before any request on them.
  id @0 :UInt64;          # 0 from an owner that keeps no track
  start @1 :Text;         # for people: what the owner went back to when this history began
}

struct Farewell {
  # Which requests did not run. The client sends them again, in order, to the next incarnation.
  admitted @0 :UInt64;    # all after this one
  deferred @1 :List(UInt64);  # and these
  pushed @2 :List(UInt64);    # of these only the writes ran, so they go again as pulls
  answered @3 :List(Reply);   # unacknowledged replies that are only done, a number or numbers; taken as if they had come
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
  # a second lease only if a Refused proves that it did not run, or if it leaves nothing beyond its lease.
  id @0 :UInt64;          # rises over all the requests of one origin; names the fork or object that it makes
  payloadBytes @1 :UInt64;
  traced @2 :Bool;
  file @3 :Text;          # the caller's source line, for the forks that this request makes
  line @4 :UInt32;
  unobserved @28 :Bool;   # made by an observer's hook, so the calls that it leads to are not observed either
  lent @41 :List(Place);  # of an access: the whole payload, a place for each piece. No chunk follows
  sink @42 :List(Place);  # where the reply's payload goes, tensor by tensor, if it is of that size

  union {
    unset @5 :Void;
    put @6 :Put;                # makes the object (origin, id) and the caller's fork. -> created
    fetch @7 :Ref;              # waits for the value. -> value, held if it contains references
    fetchType @8 :Ref;          # -> value, a str
    fork @9 :Fork;              # -> done, once the object has been created
    drop @10 :List(UInt64);     # the caller's forks; unknown ones are passed over. -> done
    call @11 :Call;             # -> value, or created
    share @12 :Share;           # -> number, the ticket
    adopt @13 :Adopt;           # makes the caller a fork. -> adopted
    bind @14 :Bind;             # at the name's home. -> done
    lookup @15 :Text;           # at the name's home. -> value, held
    open @16 :Open;             # at the name's home. -> opened, or number (a claim's generation), held
    write @17 :Write;           # stores an owner's part of a generation. -> done
    commit @18 :Commit;         # at the home; fails with Expired if the claim has lapsed. -> done
    unname @19 :Text;           # at the home: ends the name, or the claim on it. -> opened, or done
    survey @20 :Survey;         # -> numbers, the generations that have a part here
    remove @21 :SetId;          # deletes a part, if it is there. -> done
    access @22 :Access;         # -> number, the part's version
    configure @23 :Configure;   # -> done
    reject @24 :UInt8;          # counts a push that the client refused: 0 not finite, 1 malformed. -> done
    inspect @25 :Inspect;       # -> value
    revoke @26 :Text;           # a holder's name, or a lease id in hex. -> number, of leases ended
    record @27 :Int64;          # -> done after this long, with the spans of all requests meanwhile
    leave @30 :SetId;           # the lease stops being a worker of the set, if it is one. -> done
    rows @31 :Rows;             # -> numbers, for each table: the rows removed or counted, or else 0
    scan @32 :Scan;             # -> numbers: the rows in the payload, then the next cursor, if there is one
    publish @33 :Publish;       # at the name's home. -> number, the version
    latest @34 :Latest;         # at the name's home. -> value, held: None, or (version, keys, reference)
    select @35 :Select;         # -> done, with the tensors in the payload
    checkpoint @37 :Checkpoint;
    dump @38 :Bool;             # the next of the owner's named objects, or of a page of it; true starts anew.
                                # -> value: a record as a str, a page as a dict of tensors, or None at the end.
                                # false takes back the last record and its pages
    load @39 :Load;             # -> done
    readState @29 :ReadState;
    writeState @36 :WriteState; # -> done
    importStep @40 :Import;     # -> done
  }
}

struct Reply {
  # If a GPU fails while the chunks are going, a second reply with the failure ends them.
  id @0 :UInt64;
  payloadBytes @1 :UInt64;
  held @2 :Bool;          # the owner keeps pins or a claim until the request is forgotten or the lease ends
  elapsed @3 :Int64;      # of a traced request: from its arrival to this reply
  spans @4 :List(Span);

  union {
    unset @5 :Void;
    done @6 :Void;
    failure @7 :Failure;
    value @8 :List(Node);
    created @9 :Failure;  # the object exists; it holds this failure, if there is one
    number @10 :UInt64;
    numbers @11 :List(UInt64);
    adopted @12 :ObjectId;
    opened @13 :Opened;
  }

  struct Span {
    process @0 :Text;
    name @1 :Text;
    request @2 :Text;
    start @3 :Int64;      # since the request's arrival
    duration @4 :Int64;
  }
}

struct Failure {
  code @0 :UInt8;         # tensorhold::Code
  outcome @1 :UInt8;      # tensorhold::Outcome
  message @2 :Text;
  owner @3 :Text;
  type @4 :Text;
  text @5 :Text;
  traceback @6 :Text;
}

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

struct Put {
  value @0 :List(Node);
  gpu @1 :UInt16;         # where its tensors are kept, as in SetSpec
}

struct Fork {
  ref @0 :Ref;
  name @1 :Text;          # the name that this fork is held for, if any
}

struct Call {
  function @0 :Text;
  target @1 :Ref;         # if set, `function` is a method of this object
  arguments @2 :List(Node);  # a tuple of a list and a dict
  keepResult @3 :Bool;    # as the object (origin, id), with a fork for the caller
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

struct Bind {
  name @0 :Text;
  ref @1 :Ref;
}

struct Inspect {
  topic @0 :Text;
  arguments @1 :List(Node);  # a dict
}

# --- Parameter sets ---

struct SetId {
  name @0 :Text;
  generation @1 :UInt64;  # random, so that a late request never reaches a later set of the same name
  incarnation @2 :UInt64; # in access and configure: the one that took the part, or its history, which
                          # tells lost from dropped. 1 if the home has been rolled back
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
  table @6 :Table;        # if set, this is a table: it has no keys or slices, and a part on every member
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
    owner @1 :UInt32;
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
  }
}

struct Open {
  # Waits while someone else holds the claim on the name.
  name @0 :Text;
  claim @1 :Bool;         # if there is no such set, grant the right to create it
  table @2 :Bool;         # what the caller takes the name for; anything else is a Conflict
}

struct Opened {
  generation @0 :UInt64;
  spec @1 :SetSpec;
  incarnations @2 :List(UInt64);  # by member: the one that took the part, or 0
}

struct Write {
  # The payload is this owner's slices, as they are stored.
  set @0 :SetId;
  spec @1 :SetSpec;
  homeHistory @2 :UInt64; # refused while a part of this name is in use that the home made in another history:
                          # the home has lost that object, and nobody has dropped it
}

struct Import {
  # Values wait under the lease until every owner has accepted its share. A step that fails ends the import.
  action @0 :Action;
  object @1 :Write;       # its spec only to begin
  slices @2 :List(UInt32);
  rows @3 :Int64;

  enum Action {
    create @0;            # begins, for a new table
    overwrite @1;         # begins, for an object that exists; of the spec, only the metadata counts
    stage @2;             # the payload is `slices` as they are stored, or `rows` ids and their float32 rows
    check @3;             # fails unless there is room, and no row would be evicted
    apply @4;             # for a new table, in place of a write
  }
}

struct Survey {
  name @0 :Text;
  homeHistory @1 :UInt64; # unless it is 0, the survey fails as a write would
}

struct Commit {
  set @0 :SetId;
  incarnations @1 :List(UInt64);
}

struct Access {
  # One atomic turn on a part: the writes, whole or not at all, then the reads. Under sync or bounded, the
  # reads of a worker take a later turn, once it may go on; its lease's requests on the set wait behind.
  set @0 :SetId;
  action @1 :Action;
  writes @2 :List(Piece); # in the request's payload
  reads @3 :List(Piece);  # in the reply's
  basis @4 :UInt64;       # of a push: 1 + the version that it was computed from, or 0 if that is unknown
  groups @5 :List(Group); # of a push: tunables for this step alone. A sync round takes those of its first push

  struct Group {
    keys @0 :List(UInt32);  # none stands for all those that no other group has
    settings @1 :List(Setting);
  }

  enum Action {
    pull @0;
    push @1;
    assign @2;
  }

  struct Piece {
    slice @0 :UInt32;     # rising
    dtype @1 :UInt8;
  }
}

struct Configure {
  set @0 :SetId;
  changes @1 :List(Setting);
}

# --- Tables ---

struct Rows {
  # One atomic turn on this owner's parts of several tables, none of them twice. For each, the request's
  # payload has the ids as int64, and then the rows of a push or an assign; the reply's has those of a read.
  # The ids are distinct, and all this owner's. Every part counts every push as a step, even with no ids.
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
    table @0 :SetId;
    ids @1 :Int64;        # how many
    dtype @2 :UInt8;      # of the rows
    settings @3 :List(Setting);  # of a push: tunables for this step alone
  }
}

struct Scan {
  # The next rows in the order of their mixed ids. The reply's payload has their ids, then their weights.
  table @0 :SetId;
  cursor @1 :UInt64;      # 0 to begin
}

# --- Publications ---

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
  pieces @1 :List(Access.Piece);  # `slice` is a place in the dict
}

# --- Checkpoints and backups ---
#
# docs/formats.md specifies records and pages.

struct Checkpoint {
  action @0 :Action;
  tag @1 :Text;
  id @2 :UInt64;          # random, and the same on all owners
  names @3 :List(Text);   # to create: only these objects, or all if there is none. To restore: these
  generations @4 :List(UInt64);  # to restore: one for each name; its other generations are removed

  enum Action {
    create @0;            # after the lease's earlier requests on sets and tables. -> number, of bytes written
    supersede @1;         # removes the checkpoints that have the tag, but for the one with the id. -> number
    remove @2;            # all that have the tag. -> number
    check @3;             # fails as a restore would for damage or lack of room. -> value: a tuple for each
                          # part, of its name, its generation and, at the home, the number of parts
    restore @4;           # -> done
  }
}

struct Load {
  # Like a write, for a part that comes with its optimizer state, in many requests. A lease loads one at a
  # time, and nothing of it shows before the last.
  record @0 :Text;        # if set, starts a part
  page @1 :List(Node);    # a dict of tensors
  last @2 :Bool;
}

# --- One object's whole state ---

struct ReadState {
  # A page of this owner's part. It holds nothing on the owner. -> value: a tuple of the part's version, the
  # page, and the section and cursor that come next; the section is None after the last page.
  set @0 :SetId;
  digest @1 :Bool;        # of a table: in place of the page, the sum of the hashes of its rows
  section @2 :UInt64;     # both 0 to begin
  cursor @3 :UInt64;
}

struct WriteState {
  # Builds a new state beside a part, and then puts it in the part's place. A load ends with its lease.
  set @0 :SetId;
  action @1 :Action;
  load @2 :UInt64;        # random
  version @3 :UInt64;     # to begin
  page @4 :List(Node);    # to add: a dict of tensors

  enum Action {
    begin @0;
    add @1;
    finish @2;            # the last step that can refuse the state
    install @3;
    abandon @4;
  }
}
