"""Lightning and Accelerate on a served model, beside the same program in plain torch."""

import pytest

import tensorhold as ps

torch = pytest.importorskip("torch", reason="tensorhold.torch needs torch")
lightning = pytest.importorskip("lightning", reason="./dev setup --torch installs it")
accelerate = pytest.importorskip("accelerate", reason="./dev setup --torch installs it")

from lightning.pytorch.callbacks import BaseFinetuning  # noqa: E402
from lightning.pytorch.tuner import Tuner  # noqa: E402
from support.twins import RULE, assert_twins, batches, new_net, twin_of  # noqa: E402
from torch.optim import lr_scheduler  # noqa: E402

import tensorhold.torch as pst  # noqa: E402


@pytest.fixture
def client(tidied_client):
    return tidied_client


pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # advice on speed


class Regression(torch.nn.Sequential):
    """A model with no table."""

    def __init__(self):
        torch.manual_seed(0)
        super().__init__(torch.nn.Linear(6, 4, bias=False), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1))

    def forward(self, ids):
        return (super().forward(ids / 30) - 1).square().mean()


def loader():
    return torch.utils.data.DataLoader(batches(4).flatten(0, 1), batch_size=8)


def optimizer_for(net, client, parameters=None):
    """Ours if there is a client."""
    if client is None:
        return torch.optim.Adagrad(parameters or net.parameters(), **RULE)
    dense = pst.parameter_set(client, "dense", net, optimizer=ps.Adagrad(**RULE))
    return pst.Optimizer([{"params": parameters}] if parameters else net, dense)


class Task(lightning.LightningModule):
    def __init__(self, net, client=None, only_trainable=False):
        super().__init__()
        self.net, self.client, self.only_trainable = net, client, only_trainable

    def training_step(self, ids, _):
        return self.net(ids)

    def configure_optimizers(self):
        chosen = [each for each in self.parameters() if each.requires_grad] if self.only_trainable else None
        optimizer = optimizer_for(self.net, self.client, chosen)
        if self.only_trainable:
            return optimizer
        return [optimizer], [{"scheduler": lr_scheduler.StepLR(optimizer, 3, 0.5), "interval": "step"}]


def trainer(folder, epochs, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return lightning.Trainer(
        accelerator="cpu", default_root_dir=folder, max_epochs=epochs, **quiet, **options
    )


@pytest.mark.parametrize("tables", [True, False], ids=["tables", "dense"])
@pytest.mark.parametrize("resumed", ["same model", "new model", "new objects"])
def test_lightning_fits_saves_and_resumes(client, tmp_path, tables, resumed):
    options = {"gradient_clip_val": 0.5, "accumulate_grad_batches": 2}
    net = new_net(client) if tables else Regression()
    twin = twin_of(net)
    trainer(tmp_path, 3, **options).fit(Task(twin), loader())

    first = trainer(tmp_path, 1, **options)
    first.fit(Task(net, client), loader())
    first.save_checkpoint(tmp_path / "saved.ckpt")
    trainer(tmp_path, 1).fit(Task(net, client), loader())  # what the resume must undo
    for each in client.objects() if resumed == "new objects" else ():
        client.drop(each.name)
    if resumed != "same model":
        net = new_net(client) if tables else Regression()
    trainer(tmp_path, 3, **options).fit(Task(net, client), loader(), ckpt_path=tmp_path / "saved.ckpt")
    assert_twins(net, twin)


def test_lightning_finds_the_same_rate_and_leaves_no_trace(client, tmp_path):
    net = new_net(client)
    twin, losses = twin_of(net), []
    for task in (Task(net, client), Task(twin)):
        fitter = trainer(tmp_path, 5)
        found = Tuner(fitter).lr_find(task, loader(), min_lr=1e-3, num_training=14, update_attr=False)
        losses.append(found.results["loss"])
        fitter.fit(task, loader())
    assert len(losses[0]) == 14
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert_twins(net, twin)
    assert client.table("users").optimizer.lr == client.parameters("dense").optimizer.lr == RULE["lr"]


class Thaw(BaseFinetuning):
    def freeze_before_training(self, task):
        self.freeze([task.net.users, task.net.friends, task.net.tags, task.net.head[0]])

    def finetune_function(self, task, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group([task.net.tags, task.net.head[0]], optimizer)


def test_lightning_fine_tunes_with_frozen_layers_and_resumes_that(client, tmp_path):
    net = new_net(client)
    twin = twin_of(net)
    for model, own in [(net, client), (twin, None)]:
        first = trainer(tmp_path, 2, callbacks=[Thaw()])
        first.fit(Task(model, own, only_trainable=True), loader())
        assert [group["lr"] for group in first.optimizers[0].param_groups] == [0.1, pytest.approx(0.01)]
        first.save_checkpoint(tmp_path / "saved.ckpt")
        second = trainer(tmp_path, 3, callbacks=[Thaw()])
        second.fit(Task(model, own, only_trainable=True), loader(), ckpt_path=tmp_path / "saved.ckpt")
    assert_twins(net, twin)
    assert len(net.users.table) == 0


def test_accelerate_builds_on_meta(client):
    with accelerate.init_empty_weights():
        tags = new_net(client).tags
    assert tags.weight.is_meta
    ids = batches(1)[0]
    assert torch.equal(tags.to_empty(device="cpu")(ids), new_net(client).tags(ids))


def accelerated(net, client):
    """Gives the accelerator, and a function that trains for an epoch."""
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    optimizer = optimizer_for(net, client)
    model, optimizer, data, scheduler = accelerator.prepare(
        net, optimizer, loader(), lr_scheduler.StepLR(optimizer, 3, 0.5)
    )

    def epoch():
        for ids in data:
            with accelerator.accumulate(model):
                accelerator.backward(model(ids))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()

    return accelerator, epoch


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("safe_serialization", [True, False])
def test_accelerate_trains_saves_and_resumes(client, tmp_path, safe_serialization, frozen):
    def build():
        net = new_net(client)
        for module in (net.tags, net.head[0]):
            module.requires_grad_(not frozen)
        return net

    net = build()
    twin = twin_of(net)
    _, epoch = accelerated(twin, None)
    for _ in range(3):
        epoch()

    accelerator, epoch = accelerated(net, client)
    epoch()
    accelerator.save_state(tmp_path, safe_serialization=safe_serialization)
    epoch()
    net = build()
    accelerator, epoch = accelerated(net, client)
    accelerator.load_state(tmp_path)
    for _ in range(2):
        epoch()
    assert_twins(net, twin)
