import numpy as np
import pytest

import upslope as up
from support import operators_of
from upslope import nn
from upslope.utils.data import DataLoader, TensorDataset

IMAGES = np.random.default_rng(0).standard_normal((21, 3, 9, 10), np.float32)
LABELS = np.arange(21)


@pytest.fixture
def network():
    up.manual_seed(0)
    features = nn.Conv2d(3, 20, 3, padding=1), nn.BatchNorm2d(20), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Flatten(), nn.Dropout(), nn.Linear(400, 17))
    model(up.tensor(IMAGES))  # moves the running statistics
    return model


def error_of(path, function, *arrays):
    model = up.Model(path)
    (actual,) = model.run({info.name: x for info, x in zip(model.inputs, arrays, strict=True)})
    expected = function(*map(up.tensor, arrays)).detach().numpy()
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("precision", "bound"), [("fp16", 1e-3), ("bf16", 1e-2), ("int8", 3e-2), ("int8-dynamic", 3e-2)]
)
def test_a_module_is_exported_in_a_lower_precision(network, precision, bound, tmp_path, capsys):
    path, loader = tmp_path / "m.om", DataLoader(TensorDataset(IMAGES, LABELS), 8)
    axes = {"input": [0]}
    up.export(network, IMAGES[:2], path, dynamic_axes=axes, precision=precision, calibration=loader)
    assert network.training
    assert 1e-5 < error_of(path, network.eval(), IMAGES) < bound
    assert "%  output 'output'" in capsys.readouterr().err


def test_export_quantizes_the_layers_that_compile_does(network, tmp_path):
    options = {"precision": "int8", "calibration": [{"input": IMAGES}]}
    up.export(network, IMAGES[:3], tmp_path / "m.onnx")
    up.compile(tmp_path / "m.onnx", tmp_path / "compiled.om", **options)
    up.export(network, IMAGES[:3], tmp_path / "exported.om", **options)
    assert operators_of(tmp_path / "exported.om") == operators_of(tmp_path / "compiled.om")


@pytest.mark.parametrize("batch", [1, 5])
def test_every_form_of_samples_gives_the_same_file(network, batch, tmp_path):
    def exported(calibration):
        path = tmp_path / "m.om"
        up.export(network, IMAGES[:batch], path, precision="int8", calibration=calibration)
        assert error_of(path, network.eval(), IMAGES[:batch]) < 3e-2
        return path.read_bytes()

    parts = np.split(IMAGES, [10, 20])
    np.save(tmp_path / "all.npy", IMAGES)
    expected = exported([{"input": x} for x in parts])
    assert exported(DataLoader(TensorDataset(IMAGES, LABELS), 10)) == expected
    assert exported(iter(parts)) == expected
    assert exported(up.tensor(x, requires_grad=True) for x in parts) == expected
    assert exported((x, "a label") for x in parts) == expected
    assert exported({"label": LABELS, "input": x, "file": "a.png"} for x in parts) == expected
    assert exported({"any name": x} for x in parts) == expected
    assert exported(IMAGES) == exported(tmp_path / "all.npy") == exported({"input": IMAGES})


def test_several_inputs_are_found_by_position_or_by_name(tmp_path):
    up.manual_seed(0)
    layer, path = nn.Linear(10, 18), tmp_path / "m.om"
    a, b = IMAGES[:, 0, 0], 50 * IMAGES[:, 1, 0]

    def function(pair, scale=1):
        return layer(pair["a"]) + layer(pair["b"]) * scale

    def exported(function, examples, item):
        options = {"input_names": ["p", "q"], "precision": "int8", "calibration": [item]}
        up.export(function, examples, path, **options)
        assert error_of(path, lambda x, y: layer(x) + layer(y), a[:4], b[:4]) < 3e-2

    for item in ({"b": b, "a": a}, ({"b": b, "a": a}, LABELS), {"q": b, "p": a}):
        exported(function, ({"a": a[:4], "b": b[:4]}, 1), item)
    for item in ((a, b), [a, b, LABELS], ((a, b), LABELS), {"y": b, "x": a}):
        exported(lambda x, y: layer(x) + layer(y), (a[:4], b[:4]), item)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.onnx", {"precision": "fp16"}, "the precision fp16 needs an .om file"),
        ("m.onnx", {"calibration": [IMAGES]}, "calibration needs an .om file"),
        ("m.om", {"precision": "int3"}, "'int3' is not supported"),
        ("m.om", {"precision": "int8"}, "int8 needs samples"),
        ("m.om", {"precision": "int8", "calibration": []}, "int8 needs samples"),
        ("m.om", {"calibration": [IMAGES]}, "fp32 needs no calibration"),
        ("m.om", {"precision": "int8", "calibration": ["a.png"]}, "type str does not hold"),
        ("m.om", {"precision": "int8", "calibration": [(LABELS, IMAGES)]}, r"sample 0.*\[21\]"),
        ("m.om", {"precision": "int8", "calibration": [{"a": IMAGES, "b": LABELS}]}, "'input'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(network, name, options, message, tmp_path):
    with pytest.raises(up.Error, match=message):
        up.export(network, IMAGES[:2], tmp_path / name, **options)
    assert not (tmp_path / name).exists()
