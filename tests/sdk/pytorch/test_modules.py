"""The modules of tensorhold.torch, beside those of torch.nn."""

import gc
import pickle
import weakref

import pytest
from support.tables import stored

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import assert_twins, rows_of, twin_of  # noqa: E402

import tensorhold.torch as pst  # noqa: E402

IDS = torch.tensor([[3, 1, 3, 0], [0, 0, 0, 0], [7, 3, 0, 29]])
OFFSETS = torch.tensor([0, 3, 3, 8])


@pytest.fixture
def new_table(shared_client):
    def make(name="t", dim=5, **options):
        options = {"init": ps.Normal(1), "optimizer": ps.SGD(lr=0.5)} | options
        return shared_client.table(name, dim, **options)

    yield make
    for each in shared_client.objects():
        shared_client.drop(each.name)


@pytest.fixture
def table(new_table):
    return new_table()


def assert_same_step(module, ids, offsets=None, weighted=False):
    twin = twin_of(module)
    results = []
    for each, optimizer in [(module, pst.Optimizer(module)), (twin, torch.optim.SGD(twin.parameters(), 0.5))]:
        weights = torch.linspace(-1, 2, ids.numel()).view(ids.shape).requires_grad_() if weighted else None
        output = each(ids) if offsets is None and not weighted else each(ids, offsets, weights)
        output.sin().sum().backward()
        optimizer.step()
        results.append([output, weights.grad] if weighted else [output])
    torch.testing.assert_close(*results)
    assert_twins(module, twin)


@pytest.mark.parametrize(
    "ids", [IDS, IDS.t(), IDS.int(), IDS[0, 0], IDS[:0]], ids=["2-d", "strided", "int32", "0-d", "empty"]
)
def test_embedding(table, ids):
    assert_same_step(pst.Embedding(table), ids)
    assert set(stored(table)) == set(ids.flatten().tolist())


@pytest.mark.parametrize("padding_idx", [None, 0])
@pytest.mark.parametrize(
    ("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False), ("max", False)]
)
def test_embedding_bag(table, mode, weighted, padding_idx):
    options = {"mode": mode, "padding_idx": padding_idx}
    assert_same_step(pst.EmbeddingBag(table, **options), IDS, None, weighted)
    assert_same_step(pst.EmbeddingBag(table, **options), IDS.flatten(), OFFSETS, weighted)
    closed = torch.tensor([*OFFSETS, IDS.numel()])
    assert_same_step(
        pst.EmbeddingBag(table, include_last_offset=True, **options), IDS.flatten(), closed, weighted
    )
    assert (0 in stored(table)) == (padding_idx is None)


@pytest.mark.parametrize("padding_idx", [-1, 2**63 - 1])
def test_any_id_can_be_the_padding_which_reads_as_zeros(table, padding_idx):
    module = pst.Embedding(table, padding_idx)
    before = rows_of(table)[4]
    assert not module(torch.tensor([padding_idx])).any()
    output = module(torch.tensor([padding_idx, 4]))
    assert output.tolist() == [[0] * 5, before.tolist()]
    output.sum().backward()
    pst.Optimizer(module).step()
    assert stored(table) == {4: (before - 0.5).tolist()}


def test_a_collection_asks_each_owner_once_and_its_features_may_share_a_table(table, new_table):
    weighted = pst.EmbeddingBag(new_table("other", 3), "sum", padding_idx=0)
    module = pst.EmbeddingBagCollection({"user.id": table, "items": table, "tags": weighted, "unused": table})
    inputs = {
        "tags": [IDS, None, torch.rand(IDS.shape)],
        "user.id": IDS[:, :2],
        "items": (IDS.flatten(), OFFSETS),
    }
    twin = twin_of(module.bags)
    expected = {
        "tags": twin[2](*inputs["tags"]),
        "user.id": twin[0](IDS[:, :2]),
        "items": twin[1](*inputs["items"]),
    }
    with ps.profile() as many:
        pooled = module(inputs)
    with ps.profile() as one:
        table.pull(range(30), create=False)
    assert 0 < many.to_json().count('"ph"') <= one.to_json().count('"ph"')
    assert list(pooled) == list(inputs)
    torch.testing.assert_close(pooled, expected)

    for outputs, optimizer in [
        (pooled, pst.Optimizer(module)),
        (expected, torch.optim.SGD(twin.parameters(), 0.5)),
    ]:
        sum(each.sin().sum() for each in outputs.values()).backward()
        optimizer.step()
    assert_twins(module.bags, twin)


def test_a_list_of_tables_names_its_features(table, new_table):
    other = new_table("other", 3)
    pooled = pst.EmbeddingBagCollection([table, other], mode="sum")({"t": IDS, "other": IDS})
    torch.testing.assert_close(pooled, {each.name: rows_of(each)[IDS].sum(1) for each in (table, other)})


def test_evaluation_stores_no_row(table):
    module = pst.Embedding(table)
    torch.testing.assert_close(module.eval()(IDS), rows_of(table)[IDS])
    with torch.no_grad():
        module.train()(IDS)
    assert len(table) == 0


def test_only_backward_leaves_something_behind(table):
    module = pst.Embedding(table)
    gc.disable()
    try:
        output = module(IDS)
        pulled = weakref.ref(output.untyped_storage())
        torch.autograd.grad(output.sum(), output)
        del output
        assert pulled() is None
    finally:
        gc.enable()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not module(IDS).requires_grad
    assert module.rows.grad is None

    for _ in range(3):
        module(IDS).sum().backward()
    assert module.rows.grad[:, 0].tolist() == [18, 3, 9, 3, 3]


def test_frozen_rows_take_no_gradient(table, new_table):
    assert not pst.Embedding(table).requires_grad_(False)(IDS).requires_grad
    assert not pst.Embedding(new_table("fixed", optimizer=None))(IDS).requires_grad


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_to_sets_the_dtype_also_of_pending_gradients(table, dtype):
    module, before = pst.Embedding(table), rows_of(table)
    module(IDS[0, :1]).sum().backward()
    output = module.to(dtype)(IDS[0, :1])
    torch.testing.assert_close(output, before[3:4].to(dtype), rtol=0, atol=0)
    output.sum().backward()
    pst.Optimizer(module).step()
    torch.testing.assert_close(rows_of(table)[3], before[3] - 1)


def test_a_pickle_shares_the_table_and_nothing_else(table):
    module = torch.nn.Sequential(pst.Embedding(table), torch.nn.Linear(5, 1)).double()
    module(IDS).sum().backward()
    module[0].prefetch(IDS)
    pickled = pickle.loads(pickle.dumps(module))
    with pickled[0].table.client:
        assert pickled[0].weight.grad is None
        table.assign([3], torch.ones(1, 5))
        assert pickled[0](IDS)[0, 0].tolist() == [1] * 5
        pickled.zero_grad()
    assert module[0].weight.grad is not None


class Jagged:
    """As much of TorchRec's KeyedJaggedTensor as a collection reads."""

    def __init__(self, keys, values, lengths, weights=None):
        self.keys, self.values, self.lengths = lambda: keys, lambda: values, lambda: lengths
        self.weights_or_none = lambda: weights
        self.offsets = lambda: torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


@pytest.mark.parametrize("include_last_offset", [False, True])
@pytest.mark.parametrize("weights", [None, torch.linspace(-1, 2, 12)])
def test_a_collection_takes_a_keyed_jagged_tensor(table, new_table, weights, include_last_offset):
    other = new_table("other", 3)
    module = pst.EmbeddingBagCollection([table, other], "sum", include_last_offset=include_last_offset)
    ids, lengths = IDS.flatten().int(), torch.tensor([2, 0, 3, 1, 1, 1, 0, 4, 0], dtype=torch.int32)
    pooled = module(Jagged(["other", "foreign", "t"], ids, lengths, weights))
    scale = torch.ones(12, 1) if weights is None else weights[:, None]
    expected = {
        each.name: torch.stack([bag.sum(0) for bag in (rows_of(each)[ids] * scale).split(lengths.tolist())])[
            own
        ]
        for each, own in [(other, slice(3)), (table, slice(6, 9))]
    }
    torch.testing.assert_close(pooled, expected)
    alone = Jagged(None, ids[:5], lengths[:3], None if weights is None else weights[:5])
    torch.testing.assert_close(module({"other": alone})["other"], expected["other"])


def test_a_collection_refuses_a_bag_whose_forward_it_would_skip(table):
    class Doubled(pst.EmbeddingBag):
        def forward(self, ids):
            return 2 * super().forward(ids)

    with pytest.raises(ps.InvalidArgument, match="ModuleList"):
        pst.EmbeddingBagCollection([Doubled(table)])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("compiled", [False, True])
def test_fused_features_equal_separate_bags(new_table, mode, compiled):
    options = [{}, {"padding_idx": 0}, {}, {}, {"max_norm": 1.5}]
    bags = [pst.EmbeddingBag(new_table(f"t{i}"), mode, **each) for i, each in enumerate(options)]
    module = pst.EmbeddingBagCollection(bags)
    bags[2].requires_grad_(False)
    twin = twin_of(module.bags)
    optimizers = pst.Optimizer(module), torch.optim.SGD(twin.parameters(), 0.5)
    torch.compiler.reset()
    served = torch.compile(module, backend="aot_eager", fullgraph=True) if compiled else module
    mixed = [(IDS,), (IDS.flatten(), OFFSETS), (IDS,), (IDS[0, :0], OFFSETS[:1]), (IDS[:, :2],)]
    for arguments in (mixed, [(IDS[:, :1],)] * 5, [(IDS[0], torch.arange(4))] * 5):
        outputs = list(served(dict(zip(module.features, arguments, strict=True))).values())
        expected = [bag(*each) for bag, each in zip(twin, arguments, strict=True)]
        torch.testing.assert_close(outputs, expected)
        for results, optimizer in zip((outputs, expected), optimizers, strict=True):
            optimizer.zero_grad()
            sum(each.mul_(i + 1).sin().sum() for i, each in enumerate(results)).backward()
            optimizer.step()
        assert_twins(module.bags, twin)


def test_a_gradient_that_the_program_reuses_is_taken_as_it_was(table):
    module, before, gradient = pst.Embedding(table), rows_of(table), torch.ones(1, 5)
    module(torch.tensor([4])).backward(gradient)
    gradient.fill_(100)
    pst.Optimizer(module).step()
    torch.testing.assert_close(rows_of(table)[4], before[4] - 0.5)


def test_a_long_accumulation_sums_by_id(table):
    module = pst.Embedding(table)
    for _ in range(70):
        module(IDS).sum().backward()
    assert module.weight.grad[:, 0].tolist() == [420, 70, 210, 70, 70]


def test_max_norm_changes_the_rows_as_in_torch(table):
    assert_same_step(pst.Embedding(table, max_norm=1.0, norm_type=1.0), IDS)


def test_a_prefetch_serves_one_pass_over_equal_ids_with_the_rows_of_its_time(table):
    module, before = pst.Embedding(table), rows_of(table)
    optimizer = pst.Optimizer(module)
    buffer = IDS.clone()
    module.prefetch(buffer)
    buffer.fill_(3)
    module(buffer).sum().backward()
    optimizer.step()
    after = rows_of(table)
    torch.testing.assert_close(after[3], before[3] - 6)

    torch.testing.assert_close(module.eval()(IDS), after[IDS])
    output = module.train()(IDS)
    torch.testing.assert_close(output, before[IDS])
    torch.testing.assert_close(module(IDS), after[IDS])
    optimizer.zero_grad()
    output.sum().backward()
    optimizer.step()
    torch.testing.assert_close(rows_of(table)[3], after[3] - 1.5)


def test_prefetches_that_are_skipped_or_too_many_are_dropped(table):
    module = pst.EmbeddingBagCollection([table])
    inputs = [{"t": torch.tensor([[each]])} for each in range(12)]
    for each in inputs:
        module.prefetch(each)
    table.assign(range(12), torch.zeros(12, 5))
    assert [bool(module(inputs[each])["t"].any()) for each in (3, 5, 4, 6)] == [False, True, False, True]


def test_bad_input_is_explained(table):
    collection = pst.EmbeddingBagCollection([table])
    for misuse, message in [
        (lambda: pst.Embedding("t"), "takes a table"),
        (lambda: pst.Embedding(table)(IDS.float()), "integers, not torch.float32"),
        (lambda: pst.EmbeddingBag(table)(IDS > 0), "integers, not torch.bool"),
        (lambda: pst.EmbeddingBag(table, "median"), "mode must be"),
        (lambda: pst.EmbeddingBagCollection([table, table]), "listed twice"),
        (lambda: collection({"t": IDS, "u": IDS}), "no feature 'u'"),
        (lambda: collection(IDS), "takes {feature: ids}"),
        (lambda: collection({"t": IDS[0]}), "flat ids with offsets"),
        (lambda: collection({"t": (IDS, None, IDS.float())}), "need mode='sum'"),
        (lambda: collection(Jagged(["t"], IDS[0], OFFSETS)), "has 4 values"),
    ]:
        with pytest.raises(ps.InvalidArgument, match=message):
            misuse()
    assert len(table) == 0


@pytest.mark.parametrize("offsets", [[1, 2], [0, 3, 2], [0, 5], []])
def test_bad_offsets_never_reach_into_another_feature(table, offsets):
    collection = pst.EmbeddingBagCollection({"a": table, "b": table, "c": table})
    with pytest.raises(ps.InvalidArgument, match="offsets"):
        collection({"a": IDS, "b": (IDS[0], torch.tensor(offsets)), "c": IDS})
