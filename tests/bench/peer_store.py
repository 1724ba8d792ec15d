"""A parameter server as one would write it on torch RPC or Ray: the side that holds the weights."""

import warnings

import torch
from table_workload import DIM, LR, ROWS

BULK_FLOATS = (64 << 20) // 4

warnings.filterwarnings(
    "ignore", message="The given NumPy array is not writable"
)  # Ray's, which are only read


class Store:
    """`export` turns a tensor into what the peer sends best."""

    def __init__(self, export):
        self.export = export
        self.threads = 1
        self.small = export(torch.ones(16))
        self.dense = self.table = None

    def prepare(self, kind, threads):
        self.threads = threads
        if kind == "dense" and self.dense is None:
            self.dense = torch.randn(BULK_FLOATS)
            self.adam = torch.optim.Adam([self.dense], fused=True)
        if kind == "table" and self.table is None:
            self.table, self.squares = torch.randn(ROWS, DIM), torch.empty(ROWS, DIM).fill_(0)

    def use_threads(self):
        """The count is each thread's own, and torch RPC answers on many."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)

    def pull_small(self):
        return self.small

    def pull(self):
        return self.export(self.dense)

    def push_sgd(self, gradient):
        self.use_threads()
        self.dense.add_(torch.as_tensor(gradient), alpha=-LR)

    def push_adam(self, gradient):
        self.use_threads()
        self.dense.grad = torch.as_tensor(gradient)
        self.adam.step()
        self.dense.grad = None

    def pull_rows(self, ids):
        self.use_threads()
        return self.export(self.table.index_select(0, torch.as_tensor(ids)))

    def push_rows(self, ids, gradients):
        """Adagrad, after the gradients of each repeated id have been summed."""
        self.use_threads()
        rows, places = torch.as_tensor(ids).unique(return_inverse=True)
        sums = torch.zeros(len(rows), DIM).index_add_(0, places, torch.as_tensor(gradients))
        squares = self.squares.index_select(0, rows).addcmul_(sums, sums)
        self.squares.index_copy_(0, rows, squares)
        self.table.index_add_(0, rows, sums.div_(squares.sqrt_().add_(1e-10)).mul_(-LR))
