"""Writes short random training programs, a line at a time, from the tensors that exist so far."""

import math
import re

VIEWS = [
    "{x}.flatten()",
    "{x}.flatten({axis})",
    "{x}.flatten(0, {axis})",
    "{x}.view(-1)",
    "{x}.view({x}.shape[0], -1)",
    "{x}.view(*{x}.shape[:2], -1)",
    "{x}.reshape(-1, {x}.shape[-1])",
    "{x}.reshape({x}.shape[::-1])",
    "{x}.reshape(1, -1, *{x}.shape[-2:])",
    "{x}.contiguous()",
    "{x}.transpose({axis}, {other})",
    "{x}.permute({order})",
    "{x}.movedim(1, -1)",
    "{x}.movedim(1, -1).contiguous()",
    "{x}.movedim(-1, 1)",
    "{x}.select({axis}, -1)",
    "{x}.narrow({axis}, 1, {x}.shape[{axis}] - 1)",
    "{x}[..., ::2]",
    "{x}[:, 1:]",
    "{x}[0]",
    "{x}.unsqueeze({axis})",
    "{x}.squeeze({axis})",
    "{x}.chunk(2, {axis})[-1]",
    "{x}.unflatten({axis}, (2, -1))",
    "{x}.detach()",
]

OPERATORS = [
    *(f"{{x}}.{name}()" for name in ("sin", "tanh", "sigmoid", "relu", "clone", "neg")),
    "{x} * {number}",
    "{x} + {y}",
    "{x} * {y}.tanh()",
    "{y} - {x}",
    "({x} * {x} + 1).rsqrt()",
    "({x} * 0.1).clamp(-1, 1).expm1()",
    "lib.where({x} > 0.123, {x}, {y} * 0.5)",
    "{x}.masked_fill({x} < -0.321, {number})",
    "{x}.softmax({axis})",
    "{x}.log_softmax({axis})",
    "{x}.logsumexp({axis}, keepdim=True).contiguous()",
    "{x}.mean({axis}).contiguous()",
    "{x}.cumsum({axis})",
    "{x}.flip({axis})",
    "{x}.tril()",
    "{x}.repeat(*[1] * ({x}.ndim - 1), 2)",
    "{x}.index_select({axis}, lib.tensor([0, 0]))",
    "{x}.contiguous()[:, [0, 0]]",
    "{x} @ {x}.transpose(-1, -2) * 0.1",
    "lib.cat([{x}, {x} * 2], {axis})",
    "lib.stack([{x}, {x}], {axis}).contiguous()",
    "F.pad({x}, (1, 0))",
    "F.pad({x}, (1, 1, 1, 0), mode='replicate')",
    "F.interpolate({x}, scale_factor=2.0)",
    "F.interpolate({x}, size=(3, 4), mode='bilinear')",
    "F.normalize({x} + 3, dim={axis})",
    "F.cross_entropy({x}, lib.zeros({x}.select(1, 0).shape).long(), reduction='none')",
    "F.binary_cross_entropy({x}.sigmoid() * 0.9 + 0.05, {y}.detach().sigmoid().expand_as({x}))",
    "F.mse_loss({x}, {y}.expand_as({x}))",
]

WRITES = [
    "{x} += {y} * 1",
    "{x} *= {number}",
    "{x}.mul_({y}.cos())",
    "{x}.sub_({number})",
    "{x}.relu_()",
    "{x}.tanh_()",
    "{x}.clamp_(-{bound}, {bound})",
    "{x}.copy_({y} * {number})",
    "{x}[0] = noise({x}[0], {seed})",
    "{x}[..., -1] *= {number}",
    "{x}[{x} > 0.456] *= {number}",
    "{x}.view(-1)[::3] += {number}",
    "{x}.flatten({axis})[..., 0] *= {number}",
    "{x}.reshape(-1)[1::2].neg_()",
    "{x}.contiguous().add_({number})",
    "F.leaky_relu({x}, inplace=True)",
    "F.hardtanh({x}, -{bound}, {bound}, inplace=True)",
    "Dirty.apply({x})",
    "with lib.no_grad(): {x}.mul_({number})",
]

HOOKS = [
    "{x}.register_hook(lambda g: g * {number})",
    "{x}.register_hook(lambda g: own(g).view(-1).mul_(noise(g.flatten(), {seed})).view(g.shape))",
    "{x}.retain_grad()",
]

FUNCTIONS = [
    "Cube",
    "SavedThenFilled",
    "FilledByNumpy",
    "Detached",
    "InnerGraph",
    "SavedGraph",
    "Reversible",
    "Scratch",
    "MaskedGradient",
    "Reversal",
]

# {d} is the number of spatial axes, {c} of channels, and {last} the size of the last axis.
LAYERS = [
    "nn.Conv{d}d({c}, {width}, 3, padding=1)",
    "nn.Conv{d}d({c}, {width}, 2, bias=False)",
    "nn.Conv{d}d({c}, {width}, 1, stride=2)",
    "nn.Conv{d}d({c}, {c}, 3, padding=1, groups={c})",
    "nn.ConvTranspose{d}d({c}, {width}, 3, 2, 1)",
    "nn.MaxPool{d}d(2)",
    "nn.Sequential(nn.MaxPool{d}d(2, 1), nn.ReLU(True))",
    "nn.AvgPool{d}d(2, 1)",
    "nn.AdaptiveAvgPool{d}d(2)",
    "nn.AdaptiveMaxPool{d}d(2)",
    "nn.BatchNorm{d}d({c}, eps=0.01)",
    "nn.BatchNorm{d}d({c}, eps=0.01, momentum=None)",
    "nn.Sequential(nn.Conv{d}d({c}, 3, 1), nn.BatchNorm{d}d(3, eps=0.01), nn.ReLU(True))",
    "nn.GroupNorm(1, {c}, eps=0.01)",
    "nn.LayerNorm({last}, eps=0.01)",
    "nn.RMSNorm({last}, eps=0.01)",
    "nn.Linear({last}, {width})",
    "nn.PReLU()",
    "nn.Flatten()",
    "nn.Dropout(0.0, inplace=True)",
    "nn.GELU()",
    *(f"nn.{name}(inplace=True)" for name in ("ReLU", "ReLU6", "SiLU", "ELU", "Hardswish", "Mish")),
    "nn.TransformerEncoderLayer({last}, 1, 4, 0.0, layer_norm_eps=0.01)",
]

# A large eps keeps Adam from turning rounding noise in a zero gradient into a full step.
OPTIMIZERS = [
    "optim.SGD({parameters}, lr=0.05)",
    "optim.SGD({parameters}, lr=0.05, momentum=0.9, dampening=0.1, weight_decay=0.01)",
    "optim.SGD({parameters}, lr=0.05, momentum=0.8, nesterov=True, maximize=True)",
    "optim.Adam({parameters}, lr=0.05, eps=0.01, weight_decay=0.1)",
    "optim.Adam({parameters}, lr=0.05, eps=0.01, weight_decay=0.1, decoupled_weight_decay=True)",
    "optim.Adam({parameters}, lr=0.05, eps=0.01, amsgrad=True, betas=(0.5, 0.7))",
    "optim.AdamW({parameters}, lr=0.05, eps=0.01)",
]

SCHEDULES = [
    "StepLR(optimizer, 2, 0.5)",
    "CosineAnnealingLR(optimizer, 3, 0.001)",
    "LinearLR(optimizer, 0.25, 1.0, 3)",
    "LambdaLR(optimizer, lambda step: 0.9**step)",
    "SequentialLR(optimizer, [LinearLR(optimizer, 0.5, 1, 2), StepLR(optimizer, 1, 0.7)], [2])",
]

UPKEEP = [
    "optimizer.step()",
    "optimizer.step(); optimizer.step()",
    "optimizer.zero_grad()",
    "optimizer.zero_grad(set_to_none=False)",
    "for each in schedules: each.step()",
    "for each in schedules * 3: each.step()",
    "optimizer.param_groups[0]['lr'] *= 0.5",
    "optimizer.load_state_dict(deepcopy(optimizer.state_dict()))",
    "layers.load_state_dict(deepcopy(layers.state_dict()))",
    "for each in schedules: each.load_state_dict(each.state_dict())",
    "nn.utils.clip_grad_norm_(layers.parameters(), 0.5)",
    "for each in layers.parameters(): each.grad is None or each.grad.view(-1)[::2].zero_()",
    "x.grad is None or x.grad.flatten(1)[:, 0].zero_()",
]


def choose(rng, options):
    return options[rng.integers(len(options))]


def writes_in_place(line):
    return line in WRITES or "inplace=True" in line


def fields_for(rng, tensors, name):
    """What the lines above leave open."""
    shape = tuple(tensors[name].shape)
    rank = max(len(shape), 1)
    fitting = [n for n, t in tensors.items() if tuple(t.shape) == shape[len(shape) - t.ndim :]]
    return {
        "x": name,
        "y": choose(rng, fitting),
        "axis": rng.integers(rank),
        "other": rng.integers(rank),
        "order": rng.permutation(rank).tolist(),
        "number": round(rng.uniform(0.3, 1.5), 3) * choose(rng, [1, -1]),
        "bound": rng.uniform(0.5, 1),  # never twice the same: PyTorch's releases differ at a bound
        "seed": rng.integers(1000),
        "d": min(max(rank - 2, 1), 3),
        "c": (*shape, 1, 1)[1],
        "last": (1, *shape)[-1],
        "width": rng.integers(1, 5),
    }


def forward_line(rng, names, is_saved, has_hooks):
    tensors = {n: t for n, t in names.tensors().items() if 0 < math.prod(t.shape) < 1500}
    recent = list(tensors)[-3:] if rng.random() < 0.7 else list(tensors)
    fields = fields_for(rng, tensors, choose(rng, recent))
    result, count = f"t{len(names.tensors())}", len(names["layers"])
    kinds = {
        f"{result} = add_layer({choose(rng, LAYERS)}, {{x}}, {{seed}})": 5,
        f"{result} = layers[{rng.integers(max(count, 1))}]({{x}})": 2,
        f"{result} = {choose(rng, VIEWS)}": 5,
        f"{result} = {choose(rng, OPERATORS)}": 4,
        f"{result} = {choose(rng, FUNCTIONS)}.apply({{x}})": 2,
        f"{result} = checkpoint(lambda v: {choose(rng, FUNCTIONS[:2])}.apply(v).sin(), {{x}})": 0.3,
        f"with lib.no_grad(): {result} = {choose(rng, OPERATORS)}": 0.3,
        choose(rng, WRITES): 4,
        choose(rng, HOOKS): 0.7 * (has_hooks and tensors[fields["x"]]._base is None),
        f"layers.train({rng.random() < 0.5})": 1,
    }
    # A write to what backward needs is mostly refused, which ends the program.
    if is_saved(tensors[fields["x"]]) and rng.random() < 0.9:
        kinds = {line: weight for line, weight in kinds.items() if not writes_in_place(line)}
    weights = [weight / sum(kinds.values()) for weight in kinds.values()]
    line = list(kinds)[rng.choice(len(kinds), p=weights)]
    x = tensors[fields["x"]]
    row_major = tuple(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    if x.stride() != row_major and re.match(rf"{result} = .*(layer|F\.pad|interp|cat)", line):
        if 1 in x.shape:
            # PyTorch guesses the order from the stride of such an axis. Its batch norm can guess
            # in two ways, and then has a wrong gradient.
            fields["x"] += f".contiguous().view(-1).view({tuple(x.shape)})"
        else:
            line += ".contiguous()"  # the order of the result depends on PyTorch's back end
    return line.format(**fields)


def backward_lines(rng, names, style):
    ends = [n for n, t in names.tensors().items() if t.requires_grad and t.numel() > 0]
    picked = [n for n in ends[:-1] if rng.random() < 0.3] + ends[-1:]
    terms = (f"({n} * noise({n}, {i})).mean()" for i, n in enumerate(picked))
    yield "loss = " + " + ".join(terms)
    if style == "twice":
        yield "loss.backward(retain_graph=True)"
    elif style == "second order":
        yield "slope = gradient(loss, x, create_graph=True)"
        yield "loss = loss + slope.square().sum()"
    elif style == "gradient first":
        yield f"slope = gradient(loss, {choose(rng, ends)}, retain_graph=True)"
        yield "slope.flatten()[::2] = 0"
    yield "loss.backward()"


def upkeep_lines(rng, names):
    if "optimizer" not in names:
        yield "optimizer = " + choose(rng, OPTIMIZERS).format(parameters="[x, *fresh_parameters()]")
    elif rng.random() < 0.5 and not names["schedules"]:
        yield "optimizer.add_param_group({'params': fresh_parameters(), 'lr': 0.02})"
    for _ in range(rng.integers(3)):
        yield f"schedules.append({choose(rng, SCHEDULES)})"
    for _ in range(rng.integers(6)):
        yield choose(rng, UPKEEP)


def write_program(rng, names, is_saved):
    """Yields lines. Each must have been tried in `names` before the next is asked for."""
    shape = (
        *rng.integers(1, 4, 2).tolist(),
        *rng.integers(2, 6, choose(rng, [1, 2, 2, 2, 3])).tolist(),
    )
    yield f"x = noise(lib.empty({shape}), {rng.integers(1000)}).requires_grad_()"
    for _ in range(rng.integers(1, 4)):
        # What a hook sees of a second derivative depends on how the first was written.
        style = choose(rng, ["twice", "second order", "gradient first", *["plain"] * 5])
        yield "forget_tensors(); t0 = x * 1"
        for _ in range(rng.integers(3, 12)):
            yield forward_line(rng, names, is_saved, has_hooks=style != "second order")
        yield from backward_lines(rng, names, style)
        yield from upkeep_lines(rng, names)
