"""Random sequences of PyTorch habits, on a served model and on its local twin. A failure names its seed."""

import copy
import random

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")

from support.twins import ROWS, RULE, assert_twins, batches, new_net, twin_of  # noqa: E402
from torch.distributed.checkpoint.state_dict import get_state_dict  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


RULES = {"Adagrad": RULE, "SGD": {"lr": 0.02}}


class Job:
    """A model and its optimizer. Each public method is a habit, and draws the same numbers for both twins."""

    def __init__(self, model, kind, client, folder):
        self._model, self._kind, self._client, self._folder = model, kind, client, folder
        self._states, self._copies, self._whole = [], [], None
        self.new_optimizer(None)

    def new_optimizer(self, _):
        model, settings = self._model, RULES[self._kind]
        groups = [{"params": each.parameters()} for each in (model.head, model.users, model.tags)]
        if self._client is None:
            self._optimizer = getattr(torch.optim, self._kind)(groups, **settings)
        else:
            rule = getattr(ps, self._kind)(**settings)
            self._optimizer = pst.Optimizer(
                model, pst.parameter_set(self._client, "dense", model, optimizer=rule)
            )
        self._optimizer.zero_grad()

    def step(self, draw):
        for ids in batches(draw.randint(1, 2), draw.randrange(1000)):
            loss = self._model(ids)
            if draw.random() < 0.2:
                loss = loss + 0.01 * sum(each.square().sum() for each in self._model.parameters())
            loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._model.parameters(), 0.5) if draw.random() < 0.5 else None
        self._optimizer.step()
        draw.choice([self._model, self._optimizer]).zero_grad()
        return norm

    def refused_step(self, draw):
        ids = batches(1, draw.randrange(1000))[0]
        (self._model(ids) * torch.inf).backward()
        if self._client is not None:
            with pytest.raises(ps.InvalidArgument, match="finite"):
                self._optimizer.step()
        self._optimizer.zero_grad()

    def set_a_rate(self, draw):
        draw.choice(self._optimizer.param_groups)["lr"] = draw.choice([0, 0.01, 0.05])

    def switch_mode(self, draw):
        self._model.train(draw.random() < 0.5)

    def freeze_or_thaw(self, draw):
        model, trains = self._model, draw.random() < 0.5
        for parameter in draw.choice([model.users, model.tags, model.head[0]]).parameters(recurse=False):
            parameter.requires_grad = trains

    def clamp(self, draw):
        parameter = draw.choice(list(self._model.head.parameters()))
        with torch.no_grad():
            draw.choice([parameter, parameter.data]).clamp_(-0.3, 0.6)

    def write_a_row(self, draw):
        self._model.tags.weight.data[draw.randrange(ROWS)] = draw.random()

    def save_states(self, _):
        self._states.append(copy.deepcopy([self._model.state_dict(), self._optimizer.state_dict()]))

    def load_states(self, draw):
        saved = copy.deepcopy(draw.choice(self._states or [None]))
        for index in draw.choice([[0], [1], [0, 1], [1, 0]]) if saved else ():
            (self._model, self._optimizer)[index].load_state_dict(saved[index])

    def distributed_state_dict(self, _):
        if self._client is not None:  # torch's own optimizer may take a step for it
            get_state_dict(self._model, self._optimizer)

    def keep_a_copy(self, draw):
        self._copies.append(draw.choice([copy.deepcopy, pst.to_local])(self._model).eval())

    def use_a_copy(self, draw):
        if kept := draw.choice(self._copies or [None]):
            if draw.random() < 0.5:
                self._model.load_state_dict(kept.state_dict())
            return kept(batches(1)[0]).detach()
        return None

    def save_whole(self, _):
        self._whole = copy.deepcopy([self._model.state_dict(), self._optimizer.state_dict()])
        if self._client is not None:
            pst.save(self._model, self._optimizer, self._folder)

    def load_whole(self, _):
        if self._whole and self._client is not None:
            pst.load(self._model, self._optimizer, self._folder)
        elif self._whole:
            self._model.load_state_dict(self._whole[0])
            self._optimizer.load_state_dict(copy.deepcopy(self._whole[1]))


HABITS = [name for name in vars(Job) if not name.startswith("_")] + ["step"] * 6


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_habits_equals_plain_torch(client, tmp_path, seed):
    draw = random.Random(seed)
    kind = draw.choice(list(RULES))
    model = new_net(client, getattr(ps, kind)(**RULES[kind]))
    for module in (model.users, model.tags):
        module.table.pull(range(ROWS))  # so that a penalty covers the rows that the twin has
    twin = twin_of(model)
    jobs = Job(model, kind, client, tmp_path), Job(twin, kind, None, None)
    for habit in draw.choices(HABITS, k=50):
        print(habit)
        numbers = draw.random()
        results = [getattr(job, habit)(random.Random(numbers)) for job in jobs]
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
        assert_twins(model, twin, atol=1e-4, rtol=1e-3)
