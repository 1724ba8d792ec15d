// Frees an owner's objects that only hold each other, which neither it nor Python's collector can see alone.
#pragma once

#include "tensorhold/client.h"

namespace tensorhold::python {

// Note [Cycles]
// Such a cycle runs from an object to its Python instance, through Python's objects to an RRef, and from that
// RRef's fork to the next object. Every one of these counts who holds it. So this walks from the objects that
// only their owner holds, and counts the edges that it finds, as Python's collector does. A node with more
// holders than that is held from outside, and so is all that it leads to. The other RRefs are released.
//
// The GIL is kept throughout, so no Python code moves a reference meanwhile. Other threads may: but they pin
// a fork until the next one is in the table, and the table is read after the forks have been counted.
void collect_cycles(const Client& owners_own);

}  // namespace tensorhold::python
