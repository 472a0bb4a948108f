"""A small decoder, in each form that exporters write, and weights that are quantized in blocks."""

import numpy as np
from onnx import TensorProto, helper

from support import make_model, node, open_onnxruntime

VOCABULARY, HEADS, KV_HEADS, HEAD, LAYERS, MAX_POSITIONS = 40, 4, 2, 16, 2, 340
WIDTH = HEADS * HEAD
PASTS = [f"past_key_values.{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]
FORMS = ["GroupQueryAttention", "Concat", "Attention"]


def contrib(op, inputs, outputs="y", **attributes):
    """As `node`, in ONNX Runtime's domain. A `_` leaves an input out."""
    names = ["" if name == "_" else name for name in inputs.split()]
    return helper.make_node(op, names, outputs.split(), domain="com.microsoft", **attributes)


def contrib_model(*arguments, opset=23, **options):
    model = make_model(*arguments, opset=opset, **options)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.ir_version = 10
    return model


def pack(codes, bits):
    """Along the last axis, from the low bits of each byte up."""
    each = 8 // bits
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)]
    parts = np.pad(codes, padding).reshape(*codes.shape[:-1], -1, each)
    return (parts << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def random_blocks(rng, n, k, bits=4, block_size=32, zero_points=None):
    """MatMulNBits' weights by name, and the [n, k] matrix that they stand for."""
    blocks = -(-k // block_size)
    codes = rng.integers(0, 2**bits, (n, blocks, block_size))
    scales = (rng.uniform(-1, 1, (n, blocks)) / 2**bits).astype(np.float32)
    stored, zeros = {"codes": pack(codes, bits), "scales": scales}, 2 ** (bits - 1)
    if zero_points == "packed":
        zeros = rng.integers(0, 2**bits, (n, blocks, 1))
        stored["zeros"] = pack(zeros[..., 0], bits)
    elif zero_points == "float":
        zeros = rng.uniform(0, 2**bits, (n, blocks, 1)).astype(np.float32)
        stored["zeros"] = zeros[..., 0]
    return stored, ((codes - zeros) * scales[..., None].astype(float)).reshape(n, -1)[:, :k]


def written_out(i):
    """As optimum exports attention: the cache is concatenated, and its heads are repeated."""
    for x, kind in ("k", "key"), ("v", "value"):
        yield node("Concat", f"past_key_values.{i}.{kind} {x}r{i}", f"present.{i}.{kind}", axis=2)
        yield node("Unsqueeze", f"present.{i}.{kind} two", f"{x}u{i}")
        yield node("Expand", f"{x}u{i} sharing", f"{x}e{i}")
        yield node("Reshape", f"{x}e{i} all_heads", f"{x}a{i}")
    yield node("Transpose", f"ka{i}", f"kt{i}", perm=[0, 1, 3, 2])
    yield node("MatMul", f"qr{i} kt{i}", f"products{i}")
    yield node("Mul", f"products{i} scale", f"scaled{i}")
    yield node("Where", "seen nothing hidden", f"bias{i}")
    yield node("Add", f"scaled{i} bias{i}", f"scores{i}")
    yield node("Softmax", f"scores{i}", f"weights{i}")
    yield node("MatMul", f"weights{i} va{i}", f"heads{i}")


def attention(form, i):
    pasts, presents = " ".join(PASTS[2 * i :][:2]), " ".join(PRESENTS[2 * i :][:2])
    if form == "GroupQueryAttention":
        inputs = f"q{i} k{i} v{i} {pasts} last total32 cos sin"
        sizes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}
        yield contrib(form, inputs, f"a{i} {presents}", **sizes)
        return
    for x in "qkv":
        yield node("Reshape", f"{x}{i} by_head", f"{x}s{i}")
        yield node("Transpose", f"{x}s{i}", f"vr{i}" if x == "v" else f"{x}h{i}", perm=[0, 2, 1, 3])
    for x in "qk":
        yield node("RotaryEmbedding", f"{x}h{i} cos sin position_ids", f"{x}r{i}")
    if form == "Concat":
        yield from written_out(i)
    else:
        yield node("Attention", f"qr{i} kr{i} vr{i} seen {pasts}", f"heads{i} {presents}")
    yield node("Transpose", f"heads{i}", f"tokens{i}", perm=[0, 2, 1, 3])
    yield node("Reshape", f"tokens{i} merged", f"a{i}")


def lengths_or_mask(form):
    yield node("Shape", "attention_mask", "total", start=1)
    if form == "GroupQueryAttention":
        yield node("ReduceSum", "attention_mask one", "lengths", keepdims=0)
        yield node("Sub", "lengths one", "last64")
        yield node("Cast", "last64", "last", to=TensorProto.INT32)
        yield node("Cast", "total", "total32", to=TensorProto.INT32)
        return
    yield node("Shape", "input_ids", "count", start=1)
    yield node("Sub", "total count", "before")
    yield node("Squeeze", "total", "end")
    yield node("Squeeze", "before", "start")
    yield node("Range", "origin end step", "columns")
    yield node("Range", "start end step", "places")
    yield node("Unsqueeze", "places one", "rows")
    yield node("LessOrEqual", "columns rows", "is_past")
    yield node("Cast", "attention_mask", "is_real", to=TensorProto.BOOL)
    yield node("Unsqueeze", "is_real one_two", "is_real_key")
    yield node("And", "is_past is_real_key", "seen")


def decoder(form="GroupQueryAttention", bits=None, level=0):
    """With `bits`, its matmuls are MatMulNBits at that accuracy level."""
    rng = np.random.default_rng(0)
    angles = np.arange(MAX_POSITIONS)[:, None] / 100 ** np.linspace(0, 1, HEAD // 2)
    weights = {"cos": np.cos(angles).astype("f"), "sin": np.sin(angles).astype("f")}
    weights |= {"one": [1], "two": [2], "one_two": [1, 2], "origin": 0, "step": 1}
    weights |= {"by_head": [0, 0, -1, HEAD], "merged": [0, 0, WIDTH]}
    weights |= {"sharing": [1, 1, HEADS // KV_HEADS, 1, 1], "all_heads": [0, HEADS, -1, HEAD]}
    weights |= {"scale": np.float32(HEAD**-0.5), "nothing": np.float32(0)}
    weights |= {"hidden": np.float32(-1e30), "norm": rng.uniform(0.5, 1.5, WIDTH).astype("f")}

    def project(x, y, n):
        stored, matrix = random_blocks(rng, n, WIDTH, bits or 4)
        if bits is None:
            weights[f"{y}.w"] = matrix.T.astype("f")
            return node("MatMul", f"{x} {y}.w", y)
        weights.update({f"{y}.{name}": value for name, value in stored.items()})
        sizes = {"K": WIDTH, "N": n, "bits": bits, "block_size": 32, "accuracy_level": level}
        return contrib("MatMulNBits", f"{x} {y}.codes {y}.scales", y, **sizes)

    nodes = list(lengths_or_mask(form))
    for i in range(LAYERS):
        nodes.append(node("RMSNormalization", f"x{i} norm", f"n{i}"))
        for x, heads in ("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS):
            nodes.append(project(f"n{i}", f"{x}{i}", heads * HEAD))
        nodes += [*attention(form, i), project(f"a{i}", f"o{i}", WIDTH)]
        nodes.append(node("Add", f"x{i} o{i}", f"x{i + 1}"))
    nodes.append(project(f"x{LAYERS}", "logits", VOCABULARY))
    if bits is None:
        weights["table"] = weights["logits.w"].T.copy()
        nodes.insert(0, node("Gather", "table input_ids", "x0"))
    else:
        weights["logits.flat"] = weights["logits.codes"].reshape(VOCABULARY, -1)
        lookup = "logits.flat input_ids logits.scales"
        nodes.insert(0, contrib("GatherBlockQuantized", lookup, "x0", bits=bits, block_size=32))

    used = {name for each in nodes for name in each.input}
    weights = {name: value for name, value in weights.items() if name in used}
    pasts = {name: ["batch", KV_HEADS, "past", HEAD] for name in PASTS}
    model = contrib_model(nodes, pasts, ["logits", *PRESENTS], weights)
    lengths = {"position_ids": "count", "attention_mask": "total_length", "input_ids": "count"}
    for name in filter(used.__contains__, lengths):
        shape = ["batch", lengths[name].replace("count", "new")]
        model.graph.input.insert(0, helper.make_tensor_value_info(name, TensorProto.INT64, shape))
    return model


def steps_of(form, counts, batch=1, seed=1):
    """A feed without the past for each count of new tokens."""
    tokens = np.random.default_rng(seed).integers(0, VOCABULARY, (batch, sum(counts)))
    for count, end in zip(counts, np.cumsum(counts), strict=True):
        feed = {"input_ids": tokens[:, end - count : end]}
        feed["attention_mask"] = np.ones((batch, end), np.int64)
        if form != "GroupQueryAttention":
            feed["position_ids"] = np.tile(np.arange(end - count, end), (batch, 1))
        yield feed


def decode(run, feeds):
    """The logits of each step, from a stateless `run` whose caches are handed back to it."""
    caches, logits = None, []
    for feed in feeds:
        caches = caches or [np.zeros((len(feed["input_ids"]), KV_HEADS, 0, HEAD), "f")] * len(PASTS)
        latest, *caches = run(feed | dict(zip(PASTS, caches, strict=True)))
        logits.append(latest)
    return logits


def reference_logits(model, feeds):
    return decode(open_onnxruntime(model), feeds)
