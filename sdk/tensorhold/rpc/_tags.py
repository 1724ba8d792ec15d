"""The form in which Python's objects travel.

A message is flat bytes, with its arrays, references and tensors beside them. The binding writes None,
bools, ints of 64 bits, floats, strs, bytes, tuples, lists and dicts itself, and keeps shared parts shared. It
has any other object described as a tuple that starts with one of these tags.
"""

SMALL_TENSOR = 0  # its dtype's code; its shape; its elements
TENSOR = 1  # its index among the message's tensors; None, or the attributes of a Parameter
NAME = 2  # "module:name" of a function or class
RREF = 3  # the owner's rank; a reference, or a ticket for one
METHOD = 4  # an instance or a class; the method's name
METHOD_BEHIND = 5  # an RRef that the receiver owns; the method's name
INSTANCE = 6  # its class; whether to call the class or only its __new__; the arguments
MEMBER = 7  # an enum; the value
BIG_INT = 8  # in hex
ODD_STR = 9  # one with lone surrogates, as bytes
NUMPY_SCALAR = 10  # as a 0-d array
NUMPY_DTYPE = 11  # its name
TORCH_CONSTANT = 12  # the name of a dtype, layout or memory format
WORKER = 13  # its name; its rank
REMOTE_MODULE = 14  # its RRef; its device
ELLIPSIS = 15
