import math
from collections import Counter, deque
from pathlib import Path

import pytest

import upslope as up
from upslope.optim import lr_scheduler as s


class Decay(s.LRScheduler):
    """Works from the current rate, and has state of its own."""

    def __init__(self, optimizer):
        self.milestones, self.seen, self.report = Counter([2, 5, 5]), deque(maxlen=2), print
        super().__init__(optimizer)

    def get_lr(self):
        self.seen.append(self.last_epoch)
        factor = 0.5 ** self.milestones[self.last_epoch] * 0.99 ** sum(self.seen)
        return [group["lr"] * factor for group in self.optimizer.param_groups]


class Inverse(s.LRScheduler):
    def get_lr(self):
        return [rate / (self.last_epoch + 1) for rate in self.base_lrs]


class Counting:
    calls = 0

    def __call__(self, step):
        self.calls += 1
        return 1 / self.calls


# tests/data/training_v1.safetensors has each one's state, as release 0.1 saved it.
RELEASED = {
    "step": lambda o: s.StepLR(o, 2, 0.7),
    "linear": lambda o: s.LinearLR(o, 0.1, 0.9, 7),
    "from zero": lambda o: s.LinearLR(o, 0, 1, 7),
    "cosine": lambda o: s.CosineAnnealingLR(o, 6, 0.01),
    "lambda": lambda o: s.LambdaLR(o, lambda step: 0.9**step),
    "warm-up": lambda o: s.WarmupCosineLR(o, 6, 9, 0.01),
    "sequence": lambda o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, 1, 3), s.CosineAnnealingLR(o, 4), s.StepLR(o, 2)], [3, 7]
    ),
    "subclass": Inverse,
}
SCHEDULES = RELEASED | {
    "recursive": Decay,
    "milestones": lambda o: s.MultiStepLR(o, [2, 5, 5], 0.5),
    "restarts": lambda o: s.CosineAnnealingWarmRestarts(o, 2, 2),
    "cyclic": lambda o: s.CyclicLR(o, 0.1, [1, 2], 2, mode="triangular2"),
    "one cycle": lambda o: s.OneCycleLR(o, [1, 2], 20),
    "chain": lambda o: s.ChainedScheduler([s.PolynomialLR(o, 9), s.ExponentialLR(o, 0.9)]),
    "object": lambda o: s.LambdaLR(o, Counting()),
    "nested": lambda o: s.SequentialLR(o, [RELEASED["sequence"](o), Decay(o)], [8]),
}


def new_optimizer():
    first, second = (up.zeros(1, requires_grad=True) for _ in range(2))
    return up.optim.SGD([{"params": first}, {"params": second, "lr": 0.3}], lr=1.0)


def rates_of(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


def run(optimizer, schedules, steps):
    rates = []
    for _ in range(steps):
        rates.append(rates_of(optimizer))
        for schedule in schedules:
            schedule.step()
    return rates


def resumed(makers, saved, order):
    optimizer, schedules = new_optimizer(), []
    for action in order:
        if action == "make":
            schedules = [make(optimizer) for make in makers]
        elif action == "optimizer":
            optimizer.load_state_dict(saved["optimizer"])
        else:
            for schedule, state in zip(schedules, saved["schedules"], strict=True):
                schedule.load_state_dict(state)
    return optimizer, schedules


ORDERS = [
    ("optimizer", "make", "schedules"),
    ("make", "optimizer", "schedules"),
    ("make", "schedules", "optimizer"),
    ("make", "schedules"),
]


@pytest.mark.parametrize("names", [*SCHEDULES, "cosine+step", "linear+recursive+warm-up"])
def test_a_resumed_schedule_repeats_an_unbroken_one(tmp_path, names):
    makers = [SCHEDULES[name] for name in names.split("+")]
    for steps in (0, 3, 4, 6):
        optimizer = new_optimizer()
        schedules = [make(optimizer) for make in makers]
        run(optimizer, schedules, steps)
        optimizer.param_groups[1]["lr"] *= 0.9
        states = [schedule.state_dict() for schedule in schedules]
        up.save({"optimizer": optimizer.state_dict(), "schedules": states}, tmp_path / "c")
        expected = run(optimizer, schedules, 8)
        for order in ORDERS:
            assert run(*resumed(makers, up.load(tmp_path / "c"), order), 8) == expected


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", RELEASED)
def test_the_first_releases_state_resumes(name, order):
    saved = up.load(Path(__file__).parents[1] / "data/training_v1.safetensors")["schedules"][name]
    assert run(*resumed([RELEASED[name]], saved, order), 8) == saved["rates"]


@pytest.mark.parametrize("name", ["step", "linear", "cosine", "warm-up"])
def test_a_rate_set_by_hand_and_an_added_group_are_followed(name):
    plain = new_optimizer()
    curve = [first for first, _ in run(plain, [SCHEDULES[name](plain)], 6)]
    optimizer = new_optimizer()
    schedule = SCHEDULES[name](optimizer)
    run(optimizer, [schedule], 2)
    optimizer.param_groups[0]["lr"] = 0.05
    optimizer.add_param_group({"params": up.zeros(1, requires_grad=True), "lr": 0.07})
    floor = 0.01 if name == "cosine" else 0
    shares = [(rate - floor) / (curve[2] - floor) for rate in curve[2:]]
    rates = run(optimizer, [schedule], 4)
    by_hand, added = (
        [floor + (start - floor) * share for share in shares] for start in (0.05, 0.07)
    )
    if name == "warm-up":  # the added group's rate is the top of its curve
        added[1:] = [0.07 * rate for rate in curve[3:]]
    assert [each[0] for each in rates] == pytest.approx(by_hand)
    assert [each[2] for each in rates] == pytest.approx(added)


def test_a_warm_up_stays_on_its_curve_when_it_is_moved_extended_or_made_again():
    optimizer = new_optimizer()
    schedule = s.WarmupCosineLR(optimizer, 2, 6)
    first = run(optimizer, [schedule], 8)
    schedule.total_steps = 16
    schedule.step()
    assert rates_of(optimizer)[0] == pytest.approx(0.5)
    schedule = s.WarmupCosineLR(optimizer, 2, 6)
    assert run(optimizer, [schedule], 8) == first
    schedule.last_epoch = 3
    schedule.step()
    assert rates_of(optimizer) == first[4]


def test_a_milestone_is_no_step_of_the_schedule_that_it_starts():
    class Rising(s.LRScheduler):
        def get_lr(self):
            return [rate * self._step_count for rate in self.base_lrs]

    optimizer = new_optimizer()
    parts = [Rising(optimizer), Rising(optimizer)]
    parts[0].partner, parts[1].partner = parts[::-1]
    schedule = s.SequentialLR(optimizer, parts, [2])
    assert [rate for rate, _ in run(optimizer, [schedule], 4)] == [1, 2, 1, 2]
    assert schedule.state_dict()["last_epoch"] == 4


def test_lambdas_and_added_groups():
    shared, listed = new_optimizer(), new_optimizer()
    schedules = s.LambdaLR(shared, lambda step: 0.5**step), s.LambdaLR(listed, [math.cos] * 2)
    for optimizer in (shared, listed):
        optimizer.add_param_group({"params": up.zeros(1, requires_grad=True), "lr": 4})
    schedules[0].step()
    assert rates_of(shared) == [0.5, 0.15, 2]
    with pytest.raises(up.Error, match=r"2 rate.*3 group"):
        schedules[1].step()


def test_schedules_stack():
    optimizer = new_optimizer()
    rates = run(optimizer, [s.StepLR(optimizer, 2, 0.5), s.LinearLR(optimizer, 0.25, 1, 3)], 5)
    assert [first for first, _ in rates] == pytest.approx([0.25, 0.5, 0.375, 0.5, 0.25])
    later = s.StepLR(optimizer, 5)
    later.gamma, later.step_size = 4, 1
    later.step()
    assert later.get_last_lr()[0] == pytest.approx(1)


@pytest.mark.parametrize("steps", [3, 4])
@pytest.mark.parametrize("kind", [s.StepLR, s.CosineAnnealingLR, s.LinearLR])
def test_resuming_by_last_epoch(kind, steps):
    argument = 0.5 if kind is s.LinearLR else 4
    optimizer, other, fresh = (new_optimizer() for _ in range(3))
    schedule = kind(optimizer, argument)
    run(optimizer, [schedule], steps)
    assert schedule.get_lr() == rates_of(optimizer)
    other.load_state_dict(optimizer.state_dict())
    expected = run(optimizer, [schedule], 6)
    for each in (other, fresh):
        assert run(each, [kind(each, argument, last_epoch=steps - 1)], 6) == expected


def test_last_epoch_with_a_rate_set_by_hand():
    optimizer = new_optimizer()
    s.StepLR(optimizer, 4)
    optimizer.param_groups[0]["lr"] = 0.7
    assert s.CosineAnnealingLR(optimizer, 9, last_epoch=3).get_last_lr()[0] == 0.7
    assert s.StepLR(optimizer, 4, 0.5, last_epoch=3).get_last_lr()[0] == 0.35


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda o: s.MultiStepLR(o, [1, 3, 3], 0.5), [1, 0.5, 0.5, 0.125, 0.125]),
        (lambda o: s.ExponentialLR(o, 0.5), [1, 0.5, 0.25]),
        (lambda o: s.ConstantLR(o, 0.5, 2), [0.5, 0.5, 1, 1]),
        (lambda o: s.PolynomialLR(o, 2, 2), [1, 0.25, 0, 0]),
        (lambda o: s.MultiplicativeLR(o, lambda step: step + 1), [1, 2, 6, 24]),
        (lambda o: s.CosineAnnealingWarmRestarts(o, 1, 2), [1, 1, 0.5, 1, 0.5 + 2**-1.5]),
        (lambda o: s.CyclicLR(o, 1, 5, 1, 2, "triangular2"), [1, 5, 3, 1, 3, 2, 1]),
        (
            lambda o: s.OneCycleLR(o, 9, 5, pct_start=0.6, div_factor=3, final_div_factor=3),
            [3, 6, 9, 5, 1],
        ),
        (lambda o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 2), s.StepLR(o, 1, 3)]), [0.5, 1.5, 9]),
        (
            lambda o: s.SequentialLR(
                o, [s.ChainedScheduler([s.ExponentialLR(o, gamma)]) for gamma in (2, 3)], [2]
            ),
            [1, 2, 1, 3],
        ),
    ],
)
def test_rates(make, rates):
    optimizer = new_optimizer()
    found = run(optimizer, [make(optimizer)], len(rates))
    assert [first for first, _ in found] == pytest.approx(rates)


def test_a_cycle_moves_the_momentum_and_ends():
    optimizer = up.optim.Adam([up.ones(1)])
    schedule = s.OneCycleLR(optimizer, 1, epochs=2, steps_per_epoch=2, pct_start=0.5)
    schedule.step()
    assert optimizer.param_groups[0]["betas"] == (0.85, 0.999)
    with pytest.raises(up.Error, match="made for 4 steps"):
        run(optimizer, [schedule], 4)


def test_a_plateau_lowers_the_rates_and_resumes(tmp_path):
    optimizer, rates = new_optimizer(), []
    for index, loss in enumerate([3, 2, 2, 2, 2, 2, 2, 1]):
        schedule = s.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, cooldown=1, min_lr=0.1)
        if index:
            schedule.load_state_dict(up.load(tmp_path / "c"))
        schedule.step(up.tensor(loss))
        up.save(schedule.state_dict(), tmp_path / "c")
        rates.append(rates_of(optimizer))
    assert rates == [[1, 0.3]] * 3 + [[0.5, 0.15]] * 3 + [[0.25, 0.1]] * 2
    up.save(s.ReduceLROnPlateau(optimizer).state_dict(), tmp_path / "c")
    assert up.load(tmp_path / "c")["best"] == math.inf
