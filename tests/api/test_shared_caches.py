"""A buffer that is bound as both the past and the present of a key-value cache."""

import numpy as np
import pytest

import acl
import upslope
import upslope.onnxruntime as ort
from acl_support import Client, assert_refused, dataset_of, download, ok, upload
from decoder_support import (
    HEAD,
    KV_HEADS,
    PASTS,
    PRESENTS,
    VOCABULARY,
    decoder,
    reference_logits,
    steps_of,
)
from support import assert_close

FEEDS = list(steps_of("GroupQueryAttention", [10, 1, 1, 4, 1]))
SHAPE = 1, KV_HEADS, 16, HEAD  # the last feed does not fit


def test_io_binding():
    session = ort.InferenceSession(decoder(bits=4).SerializeToString())
    binding = session.io_binding()
    for past, present in zip(PASTS, PRESENTS, strict=True):
        buffer = ort.OrtValue.ortvalue_from_numpy(np.full(SHAPE, np.nan, "f"))
        binding.bind_ortvalue_input(past, buffer)
        binding.bind_ortvalue_output(present, buffer)
    binding.bind_output("logits")

    def run(feed):
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[-1]

    for feed, expected in zip(FEEDS[:-1], reference_logits(decoder(bits=4), FEEDS), strict=False):
        assert_close(run(feed), expected)
    with pytest.raises(upslope.Error, match=r"\[1, 2, 17, 16\], but the buffer"):
        run(FEEDS[-1])


def decode_through_acl(path):
    """Checks each step's logits. It runs on whichever device AscendCL is set to."""
    model = Client(path).id
    caches = [np.full(SHAPE, np.nan, "f") for _ in PASTS]
    buffers = [(upload(cache), cache.nbytes) for cache in caches]

    def execute(feed):
        arrays = [feed["input_ids"].copy(), feed["attention_mask"]]
        inputs = dataset_of(*((upload(array), array.nbytes) for array in arrays), *buffers)
        for index, array in enumerate([*arrays, *caches]):
            described = acl.create_tensor_desc(9 if index < 2 else 0, list(array.shape), 2)
            ok(acl.mdl.set_dataset_tensor_desc(inputs, described, index))
        logits = np.zeros((*arrays[0].shape, VOCABULARY), "f")
        address = upload(logits)
        result = acl.mdl.execute(model, inputs, dataset_of((address, logits.nbytes), *buffers))
        return result, download(address, logits.shape)

    for feed, expected in zip(FEEDS[:-1], reference_logits(decoder(bits=4), FEEDS), strict=False):
        result, logits = execute(feed)
        ok(result)
        assert_close(logits, expected)
    assert_refused(execute(FEEDS[-1])[0], 100000, "present.0.key", "too small")


def test_acl(context, compile_model):
    decode_through_acl(compile_model(decoder(bits=4)))
