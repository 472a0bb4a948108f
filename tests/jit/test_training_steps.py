"""A jitted function may run backward and an optimiser, and leaves all as eager code would."""

import copy

import numpy as np
import pytest

import upslope as up
from jit_support import assert_close, trace_count
from upslope import nn, optim
from upslope.nn import functional as F
from upslope.optim import lr_scheduler


def convolutional():
    layers = nn.Conv2d(2, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 3))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.block = (
            nn.Embedding(3, 8),
            nn.TransformerEncoderLayer(8, 2, 16, 0.1, batch_first=True),
        )
        self.head = nn.Linear(8, 3, bias=False)
        self.head.weight = self.words.weight

    def forward(self, x):
        tokens = (x.flatten(1)[:, :5].abs() * 2).long() % 3
        return self.head(self.block(self.words(tokens))).mean(1)


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.05),
    "momentum": lambda p: optim.SGD(p, 0.05, 0.9, weight_decay=0.01, nesterov=True),
    "adam": lambda p: optim.Adam(p, 0.01, eps=1e-3, amsgrad=True, weight_decay=0.1),
    "adamw": lambda p: optim.AdamW(p, 0.01, eps=1e-3),
}


OTHER_OPTIMIZERS = {
    "dampened": lambda p: optim.SGD(p, 0.05, 0.9, 0.5),
    "adagrad": lambda p: optim.Adagrad(p, 0.01, 0.5, eps=1e-3),
    "adadelta": lambda p: optim.Adadelta(p, weight_decay=0.1),
    "rmsprop": lambda p: optim.RMSprop(p, eps=1e-3, momentum=0.5, centered=True),
    "adamax": lambda p: optim.Adamax(p, eps=1e-3),
    "nadam": lambda p: optim.NAdam(p, eps=1e-3),
    "radam": lambda p: optim.RAdam(p, 0.01, eps=1e-3),
}


class Trainer:
    def __init__(self, network=convolutional, kind="adam"):
        up.manual_seed(0)
        self.model = network().double()
        self.optimizer = (OPTIMIZERS | OTHER_OPTIMIZERS)[kind](self.model.parameters())
        self.schedule = lr_scheduler.StepLR(self.optimizer, 2, 0.5)

    def loss(self, x, y):
        return F.cross_entropy(self.model(x), y)

    def plain(self, x, y):
        self.optimizer.zero_grad()
        loss = self.loss(x, y)
        loss.backward()
        self.optimizer.step()
        return loss

    def clipped_and_scheduled(self, x, y):
        loss = self.loss(x, y)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        self.schedule.step()
        return loss.detach() + norm

    def accumulating(self, x, y):
        self.loss(x, y).backward()
        return x.sum()

    def by_hand(self, x, y):
        loss = self.loss(x, y)
        loss.backward()
        for index, parameter in enumerate(self.model.parameters()):
            if index % 2:
                parameter.data = parameter.data - 0.1 * parameter.grad
            else:
                with up.no_grad():
                    parameter -= 0.1 * parameter.grad
            parameter.grad = None
        return loss

    def penalised(self, x, y):
        x.requires_grad_()
        loss = self.loss(x, y)
        (slope,) = up.autograd.grad(loss, x, create_graph=True)
        self.optimizer.zero_grad()
        (loss + slope.square().sum()).backward()
        self.optimizer.step()
        return x.grad

    def run(self, step, sizes=(4,) * 5, between=lambda: None):
        seen = []
        for size in sizes:
            seen.append(step(up.randn(size, 2, 4, 4).double(), up.randint(0, 3, (size,))))
            between()
        state = [v for s in self.optimizer.state.values() for v in s.values()]
        numbers = [v for v in state if not isinstance(v, up.Tensor)]
        numbers += [self.schedule.last_epoch, self.optimizer.param_groups[0]["lr"]]
        seen += [v for v in state if isinstance(v, up.Tensor)] + [up.tensor(numbers), up.rand(1)]
        return [
            *seen,
            *self.model.state_dict().values(),
            *(p.grad for p in self.model.parameters()),
        ]


def compare(method, sizes=(4,) * 5, between=lambda trainer: None, **options):
    eager = Trainer(**options)
    expected = eager.run(getattr(eager, method), sizes, lambda: between(eager))
    trainer = Trainer(**options)
    step = up.jit(getattr(trainer, method))
    assert_close(trainer.run(step, sizes, lambda: between(trainer)), expected, 1e-8)
    return step


@pytest.mark.parametrize("network", [convolutional, Transformer])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_changing_rate_needs_no_new_trace(network, kind):
    step = compare("plain", between=lambda t: t.schedule.step(), network=network, kind=kind)
    assert trace_count(step) == (1 if kind == "sgd" else 2)  # the first step makes the state


@pytest.mark.parametrize("kind", OTHER_OPTIMIZERS)
def test_the_other_optimizers(kind):
    step = compare("plain", (4,) * 7, lambda t: t.schedule.step(), kind=kind)
    assert trace_count(step) == 2


@pytest.mark.parametrize("kind", ["momentum", "adam"])
def test_a_cycling_momentum_needs_no_new_trace(kind):
    class Cycling(Trainer):
        def __init__(self):
            super().__init__(kind=kind)
            self.schedule = lr_scheduler.OneCycleLR(self.optimizer, 0.1, 8)

    eager = Cycling()
    expected = eager.run(eager.clipped_and_scheduled)
    trainer = Cycling()
    step = up.jit(trainer.clipped_and_scheduled)
    assert_close(trainer.run(step), expected, 1e-8)
    assert trace_count(step) == 2


@pytest.mark.parametrize(
    "method", ["clipped_and_scheduled", "accumulating", "by_hand", "penalised"]
)
def test_other_kinds_of_step(method):
    assert trace_count(compare(method)) <= 2


@pytest.mark.parametrize("network", [convolutional, Transformer])
def test_one_symbolic_trace_serves_every_batch(network):
    assert trace_count(compare("plain", (4, 4, 5, 7, 3, 6), network=network)) == 3


def test_options_modes_and_loaded_state_take_effect():
    changes = [
        lambda t: None,
        lambda t: None,
        lambda t: t.optimizer.param_groups[0].update(betas=(0.5, 0.6)),
        lambda t: t.model.eval(),
        lambda t: t.optimizer.load_state_dict(copy.deepcopy(t.optimizer.state_dict())),
        lambda t: t.model[0].requires_grad_(False),
        lambda t: setattr(t.model.train()[5], "p", 0.5),
        lambda t: None,
    ]
    remaining = iter(changes * 2)
    compare("plain", (4,) * len(changes), lambda trainer: next(remaining)(trainer))


@pytest.mark.parametrize("network", [convolutional, Transformer])
def test_a_jitted_module_trains_with_an_eager_optimiser(network):
    eager = Trainer(network)
    expected = eager.run(eager.plain, (4, 4, 5, 6))
    trainer = Trainer(network)
    trainer.model = up.jit(trainer.model)
    assert_close(trainer.run(trainer.plain, (4, 4, 5, 6)), expected, 1e-8)
    assert trace_count(trainer.model) == 2


def test_the_returned_loss_has_been_used_up():
    trainer = Trainer()
    loss = up.jit(trainer.plain)(up.ones(2, 2, 4, 4).double(), up.tensor([0, 1]))
    with pytest.raises(up.Error, match="freed by an earlier backward pass"):
        loss.backward()


def test_a_bad_label_leaves_the_parameters_as_they_were():
    trainer, x = Trainer(kind="sgd"), up.randn(2, 2, 4, 4).double()
    step = up.jit(trainer.plain)
    step(x, up.tensor([0, 1]))
    before = [parameter.detach().clone() for parameter in trainer.model.parameters()]
    with pytest.raises(up.Error, match="target 7 is not one of the 3 classes"):
        step(x, up.tensor([0, 7]))
    assert_close([parameter.detach() for parameter in trainer.model.parameters()], before)


def test_a_first_step_that_fails_leaves_a_fresh_optimiser():
    def train(wrap):
        trainer = Trainer(kind="momentum")
        step = wrap(trainer.plain)
        with pytest.raises(up.Error, match="target 7"):
            step(up.ones(2, 2, 4, 4).double(), up.tensor([0, 7]))
        up.manual_seed(1)
        return trainer.run(step)[:5]

    assert_close(train(up.jit), train(lambda function: function), 1e-8)


def test_a_step_that_reads_its_loss_falls_back_and_counts_each_step_once():
    def train(wrap):
        trainer = Trainer()
        return trainer.run(wrap(lambda x, y: up.tensor(trainer.plain(x, y).item())))

    with pytest.warns(UserWarning, match="runs eagerly"):
        actual = train(up.jit(fallback=True))
    assert_close(actual, train(lambda function: function), 1e-6)


def test_a_step_that_fails_is_not_counted():
    trainer, x = Trainer(), up.randn(2, 2, 4, 4).double()
    step = up.jit(trainer.clipped_and_scheduled)
    for _ in range(4):
        step(x, up.tensor([0, 1]))
    with pytest.raises(up.Error, match="target 7"):
        step(x, up.tensor([0, 7]))
    assert {state["step"] for state in trainer.optimizer.state.values()} == {4}
    assert trainer.schedule.last_epoch == 4


def assign_rate(optimizer, rate):
    optimizer.param_groups[0]["lr"] = rate
    optimizer.step()


def update_rate(optimizer, rate):
    optimizer.param_groups[0].update(lr=rate)
    optimizer.step()


def borrow_rate(optimizer, rate):
    old = optimizer.param_groups[0]["lr"]
    assign_rate(optimizer, rate)
    optimizer.param_groups[0]["lr"] = old


@pytest.mark.parametrize("step_at", [assign_rate, update_rate, borrow_rate])
def test_a_rate_that_the_step_sets_is_never_stale(step_at):
    w = up.zeros(1, requires_grad=True)
    optimizer = optim.SGD([w], 1.0)

    @up.jit
    def step(rate):
        optimizer.zero_grad()
        w.sum().backward()
        step_at(optimizer, rate)

    for rate in (1.0, 2.0, 1.0, 1.0, 2.0, 2.0, 1.0):
        step(rate)
    assert w.item() == -10


def test_a_rate_that_the_step_reads_is_never_stale():
    w = up.zeros(1, requires_grad=True)
    optimizer = optim.SGD([w], 1.0)
    schedule = lr_scheduler.StepLR(optimizer, 2, 0.5)

    @up.jit
    def step():
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()
        return optimizer.param_groups[0]["lr"]

    rates = []
    for _ in range(5):
        rates.append(step())
        schedule.step()
    assert rates == [1, 1, 0.5, 0.5, 0.25]


def test_a_symbolic_trace_that_starts_again_steps_once():
    def train(wrap):
        trainer = Trainer()
        step = wrap(lambda x, y: trainer.plain(x, y) * float(np.sqrt(x.shape[0])))
        return trainer.run(step, (4, 4, 4, 3, 5))

    assert_close(train(up.jit), train(lambda function: function), 1e-8)
