"""Model.session(), on decoders and on other models with state."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import upslope as up
from decoder_support import (
    FORMS,
    MAX_POSITIONS,
    PASTS,
    VOCABULARY,
    decode,
    decoder,
    reference_logits,
    steps_of,
)
from support import assert_close, make_model, node, operators_of, run_cli


@pytest.fixture(scope="module", params=FORMS)
def form(request):
    return request.param


@pytest.fixture(scope="module")
def model(form, open_model):
    return open_model(decoder(form))


def logits_of(session, feeds):
    return [session.run(feed)[0] for feed in feeds]


def assert_all_close(actual, expected, tolerance=1e-4):
    assert_close(np.concatenate(actual, 1), np.concatenate(expected, 1), tolerance)


def assert_all_equal(actual, expected):
    np.testing.assert_array_equal(np.concatenate(actual, 1), np.concatenate(expected, 1))


@pytest.mark.parametrize(
    ("counts", "batch"), [([5, 1, 1, 3, 240, *[1] * 12, 70], 1), ([11, 1, 1], 3)]
)
def test_decoding(form, model, counts, batch):
    """The first outgrows its cache's first capacity."""
    feeds = list(steps_of(form, counts, batch))
    expected = reference_logits(decoder(form), feeds)
    assert_all_close(decode(model.run, feeds), expected)
    session = model.session()
    for _ in range(2):
        outputs = [session.run(feed) for feed in feeds]
        assert_all_close([logits for (logits,) in outputs], expected)
        session.reset()


def test_caches_and_norms_are_recognized(form, compile_model):
    operators = operators_of(compile_model(decoder(form)))
    counts = {"extend_cache": 4, "cached_attention": 2, "rms_norm": 2, "rotary_embedding": 4}
    assert counts.items() <= operators.items()
    assert "concat" not in operators
    assert operators.get("where", 0) <= 1


@pytest.mark.parametrize("optimize", [True, False])
def test_only_the_last_position(form, open_model, optimize):
    feeds = list(steps_of(form, [20, 1, 4]))
    session = open_model(decoder(form), optimize=optimize).session(last_position=True)
    expected = [logits[:, -1:] for logits in reference_logits(decoder(form), feeds)]
    assert_all_close(logits_of(session, feeds), expected)


def test_a_float16_cache(simd, form, open_model):
    feeds = list(steps_of(form, [20, 1, 3, 250, 1]))
    model = open_model(decoder(form))
    exact, rounded = (logits_of(model.session(float16_cache=half), feeds) for half in (False, True))
    assert_all_close(rounded, exact, 1e-2)
    assert not np.array_equal(rounded[-1], exact[-1])


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_weights(open_model, bits):
    source, feeds = decoder(bits=bits), list(steps_of(FORMS[0], [9, 1, 1]))
    assert_all_close(
        logits_of(open_model(source).session(), feeds), reference_logits(source, feeds)
    )


def test_padded_prompts(form, model):
    """GroupQueryAttention's are padded on the right, and the others' on the left."""
    feeds = list(steps_of(form, [12, 1, 1], batch=2))
    is_right = form == "GroupQueryAttention"
    for feed in feeds:
        feed["attention_mask"][1, slice(5, 12) if is_right else slice(7)] = 0
    expected = reference_logits(decoder(form), feeds)
    assert_all_close(logits_of(model.session(), feeds)[1:], expected[1:])


@pytest.mark.parametrize("half", [False, True])
def test_a_past_that_is_fed_replaces_the_state(form, model, half):
    first, second, third = steps_of(form, [6, 2, 1])
    empty = {info.name: np.zeros((1, 2, 0, 16), "f") for info in model.inputs[-4:]}
    past = dict(zip(PASTS, model.run(first | empty)[1:], strict=True))
    copies = {name: cache.copy() for name, cache in past.items()}
    session = model.session(float16_cache=half)
    session.run(next(steps_of(form, [30], seed=2)))
    actual = logits_of(session, [second | past, third])
    assert_all_close(actual, decode(model.run, [first, second, third])[1:], 1e-2 if half else 1e-5)
    np.testing.assert_equal(past, copies)


def test_a_failed_run_changes_nothing(form, model):
    feeds = list(steps_of(form, [6, 1, 1]))
    expected = logits_of(model.session(), feeds)
    too_long = list(steps_of(form, [6, MAX_POSITIONS]))[1]
    wrong = [
        (feeds[1] | {"input_ids": np.int64([[VOCABULARY]])}, "40"),
        (feeds[1] | {"input_ids": np.int32([[1]])}, "convert it first"),
        (feeds[1] | {"typo": np.ones(1)}, "no input 'typo'"),
        ({"input_ids": feeds[1]["input_ids"]}, "'attention_mask'.*is missing"),
        (list(steps_of(form, [6, 1], batch=2))[1], "holds 1 sequence"),
        (too_long, f"takes at most {MAX_POSITIONS} positions"),
    ]
    if form != "Attention":  # which pads a short mask
        wrong.append(
            (feeds[1] | {"attention_mask": np.ones((1, 3), np.int64)}, r"must cover 7|3\]")
        )
    session = model.session()
    session.run(feeds[0])
    for feed, message in wrong:
        with pytest.raises(up.Error, match=message):
            session.run(feed)
    assert_all_equal(logits_of(session, feeds[1:]), expected[1:])


def test_an_interrupted_run_changes_nothing(open_model):
    """The loop comes after the caches are written, and never ends while `most` is large."""
    source = decoder()
    kinds = {"i": TensorProto.INT64, "on": TensorProto.BOOL, "v": TensorProto.FLOAT}
    inputs = [helper.make_tensor_value_info(name, kind, []) for name, kind in kinds.items()]
    outputs = map(helper.make_empty_tensor_value_info, ["on", "next"])
    body = helper.make_graph([node("Neg", "v", "next")], "", inputs, outputs)
    source.graph.node.append(node("ReduceSum", "logits", "sum", keepdims=0))
    source.graph.node.append(helper.make_node("Loop", ["most", "", "sum"], ["end"], body=body))
    source.graph.input.append(helper.make_tensor_value_info("most", TensorProto.INT64, []))
    source.graph.output.append(helper.make_empty_tensor_value_info("end"))
    model = open_model(source)
    feeds = [feed | {"most": np.array(1)} for feed in steps_of(FORMS[0], [6, 1, 1])]
    other = list(steps_of(FORMS[0], [6, 300], seed=2))[1] | {"most": np.array(1 << 62)}

    session = model.session(float16_cache=True)  # which only a cache that is in place allows
    session.run(feeds[0])
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        session.run(other)
    signal.signal(signal.SIGALRM, previous)
    expected = logits_of(model.session(float16_cache=True), feeds)
    assert_all_equal(logits_of(session, feeds[1:]), expected[1:])


def test_an_interrupt_during_a_short_run_changes_nothing(open_model):
    """Such a run ends before the runtime would look for a signal."""
    session = open_model(decoder(), threads=1).session()
    first, second = steps_of(FORMS[0], [1, 330], batch=8)
    previous, interrupted = signal.signal(signal.SIGALRM, signal.default_int_handler), 0
    for _ in range(5):
        session.reset()
        session.run(first)
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            session.run(second)
            time.sleep(1)
        with contextlib.suppress(up.Error):
            session.run(second)
            interrupted += 1
    signal.signal(signal.SIGALRM, previous)
    assert interrupted > 0


@pytest.mark.parametrize("row", [[1, 1, 1, 1, 1, 0], [1, 0, 1, 1, 1, 1], [2, 1, 1, 1, 1, 1]])
def test_a_mask_must_continue_each_sequence(open_model, row):
    """GroupQueryAttention would write over the past, or read beyond it."""
    model, (first, second) = open_model(decoder()), steps_of(FORMS[0], [4, 2], batch=2)
    session = model.session()
    session.run(first)
    with pytest.raises(up.Error, match="only the first run may have padding"):
        session.run(second | {"attention_mask": np.int64([[1] * 6, row])})
    assert_all_equal(session.run(second), logits_of(model.session(), [first, second])[1:])


def test_left_padding_is_refused_where_the_mask_is_only_counted(open_model):
    (feed,) = steps_of(FORMS[0], [3])
    with pytest.raises(up.Error, match="padded on the right"):
        open_model(decoder()).session().run(feed | {"attention_mask": np.int64([[0, 1, 1]])})


def test_a_float16_model(open_model, rng):
    shape, pasts = (1, 2, 3, 16), " ".join(PASTS[:2])
    nodes = [node("Attention", f"x x x _ {pasts}", "y present.0.key present.0.value", is_causal=1)]
    nodes[0].input[3] = ""
    chunks = rng.standard_normal((4, *shape)).astype(np.float16)
    inputs = dict.fromkeys(["x", *PASTS[:2]], chunks[0])
    source = make_model(nodes, inputs, nodes[0].output, opset=23)
    for past in source.graph.input[1:]:
        past.type.tensor_type.shape.dim[2].dim_param = "past"
    session = open_model(source).session(float16_cache=True)
    actual = np.concatenate([session.run({"x": x})[0] for x in chunks], 2)
    whole = np.concatenate(chunks, 2).astype(float)
    weights = np.tril(np.exp(whole @ whole.swapaxes(2, 3) / 4))
    assert_close(actual, weights / weights.sum(-1, keepdims=True) @ whole, 2e-3)


def test_the_bench_command_runs_a_decoder(compile_model):
    shapes = dict.fromkeys(PASTS, (1, 2, 3, 16)) | {"input_ids": (1, 1), "attention_mask": (1, 4)}
    result = run_cli("bench", compile_model(decoder(), shapes=shapes), "--runs=1")
    assert result.returncode == 0, result.stderr


def test_caches_that_cannot_grow(open_model):
    """A past of a fixed size is simply handed on."""
    feeds = list(steps_of(FORMS[0], [5, 1, 2]))
    model = open_model(decoder(), shapes=dict.fromkeys(PASTS, (1, 2, 32, 16)))
    expected = [logits[:, -1:] for logits in reference_logits(decoder(), feeds)]
    assert_all_close(logits_of(model.session(last_position=True), feeds), expected)


def test_sessions_run_in_parallel(form, model):
    def converse(seed):
        return logits_of(model.session(), steps_of(form, [seed + 1, *[1] * 40], seed=seed))

    with ThreadPoolExecutor(4) as pool:
        for seed, logits in enumerate(pool.map(converse, range(8))):
            assert_all_equal(logits, converse(seed))


def test_a_session_keeps_its_model(open_model):
    feeds = list(steps_of(FORMS[0], [3, 1]))
    session = open_model(decoder()).session()
    assert_all_close(logits_of(session, feeds), reference_logits(decoder(), feeds))


def running_sum(state_shape):
    nodes = [node("Add", "x before", "after"), node("Neg", "after")]
    return make_model(nodes, {"x": ["n", 3], "before": state_shape}, ["after", "y"])


@pytest.mark.parametrize("state_shape", [[2, 3], ["n", 3], [None, 3], ["a", "b"]])
def test_streaming_state(open_model, rng, state_shape):
    session = open_model(running_sum(state_shape)).session({"after": "before"})
    chunks = rng.standard_normal((5, 2, 3), "f")
    outputs = [session.run({"x": x}) for x in chunks]
    assert_close(np.array(outputs)[:, 0], -chunks.cumsum(0))
    assert_close(session.run({"x": chunks[0], "before": chunks[1]})[0], -chunks[:2].sum(0))
    session.reset()
    assert_close(session.run({"x": chunks[0]})[0], -chunks[0])


def test_state_that_grows_starts_empty(open_model):
    nodes = [node("Concat", "before x", "after", axis=0), node("Neg", "after")]
    source = make_model(nodes, {"x": ["n"], "before": ["so_far"]}, ["after", "y"])
    session = open_model(source).session({"after": "before"})
    session.run({"x": np.float32([1, 2])})
    assert session.run({"x": np.float32([3])})[0].tolist() == [-1, -2, -3]


def test_an_empty_present_keeps_the_state(open_model):
    """As a merged decoder returns for the encoder's keys, once it is given them."""
    nodes = [node("Identity", "x", "present.0"), node("Neg", "past_key_values.0")]
    source = make_model(nodes, {"x": ["n"], "past_key_values.0": ["m"]}, ["y", "present.0"])
    session = open_model(source).session()
    outputs = [session.run({"x": np.float32(x)})[0].tolist() for x in ([1, 2], [], [3], [])]
    assert outputs[1:] == [[-1, -2], [-1, -2], [-3]]


def test_the_caller_cannot_change_the_state(open_model):
    nodes = [node("Identity", "x", "after"), node("Identity", "before"), node("Identity", "x", "z")]
    session = open_model(make_model(nodes, {"x": [2], "before": [2]}, ["after", "y", "z"])).session(
        {"after": "before"}
    )
    x = np.float32([1, 2])
    session.run({"x": x})[1][:] = x[:] = 7
    assert session.run({"x": x})[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give `state`"),
        ({"state": {"later": "before"}}, "no output 'later'; its outputs are: 'after', 'y'"),
        ({"state": {"after": "earlier"}}, "no input 'earlier'"),
        ({"state": {"after": "before", "y": "before"}}, "two outputs feed"),
        ({"state": {"after": "before"}, "last_position": True}, "last_position needs"),
        ({"state": {"after": "before"}, "float16_cache": True}, "float16_cache needs"),
    ],
)
def test_refusals(open_model, options, message):
    with pytest.raises(up.Error, match=message):
        open_model(running_sum(["n", 3])).session(**options)


def test_an_output_must_fit_the_input_that_it_feeds(open_model):
    source = make_model([node("Transpose", "x")], {"x": [2, 3]})
    with pytest.raises(up.Error, match=r"'y' is float32 \[3, 2\], so it cannot feed input 'x'"):
        open_model(source).session({"y": "x"})
