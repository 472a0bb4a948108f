"""Decoders give the CPU's logits on a GPU."""

import numpy as np
import pytest

import upslope as up
from acl_support import run_python
from decoder_support import decoder, steps_of
from support import assert_close


@pytest.mark.parametrize(
    ("form", "bits", "level", "half", "tolerance"),
    [("GroupQueryAttention", 4, 4, False, 1e-2), ("Concat", 8, 0, True, 1e-2)],
)
def test_sessions(device, compile_model, form, bits, level, half, tolerance):
    """A last bit of difference can change how an activation or a cache entry is rounded."""
    path = compile_model(decoder(form, bits, level))
    cpu, gpu = (up.Model(path, on).session(float16_cache=half) for on in ("cpu", device))
    first, *rest = steps_of(form, [1] * 6, batch=2)
    assert_close(gpu.run(first)[0], cpu.run(first)[0], tolerance)
    with pytest.raises(up.Error, match="out of range"):
        gpu.run(rest[0] | {"input_ids": np.full((2, 1), 40)})
    for feed in rest:
        assert_close(gpu.run(feed)[0], cpu.run(feed)[0], tolerance)


def test_shared_caches_through_acl(device, compile_model):
    code = "from api.test_shared_caches import decode_through_acl; decode_through_acl(sys.argv[1])"
    result = run_python(code, compile_model(decoder(bits=4)), UPSLOPE_ACL_DEVICES=device)
    assert result.returncode == 0, result.stderr
