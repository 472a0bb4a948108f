"""The model's scores are its input's pixels, so `classify` shows what it decoded."""

# ruff: noqa: E501, RUF001
import json
import pprint

import numpy as np
import pytest
from PIL import Image, ImageOps

from support import make_model, node, run_cli

SIDE = 35
NAMES = ["red", "green", "blüe"]


@pytest.fixture(scope="module")
def pixel_model(compile_model):
    return compile_model(make_model([node("Flatten", "x")], {"x": [1, 3, SIDE, SIDE]}))


@pytest.fixture(scope="module")
def colour_model(compile_model):
    nodes = [node("GlobalAveragePool", "x", "mean"), node("Flatten", "mean")]
    return compile_model(make_model(nodes, {"x": ["n", 3, "h", "w"]}))


@pytest.fixture
def photo():
    rows, columns = np.mgrid[:60, :90]
    planes = [rows * 4, columns * 2.8, 128 + 100 * np.sin(rows / 9 + columns / 13)]
    return Image.fromarray(np.stack(planes, -1).astype(np.uint8))


@pytest.fixture
def blue(tmp_path):
    Image.new("RGB", (40, 30), "blue").save(tmp_path / "blue.png")
    return tmp_path / "blue.png"


def assert_sees(model, path, expected, *flags):
    """Up to a constant, which the softmax takes away."""
    result = run_cli("classify", model, path, "--json", "--top", 10000, *flags)
    assert result.returncode == 0, result.stderr
    predictions = sorted(json.loads(result.stdout)[0]["predictions"], key=lambda p: p["index"])
    scores = np.log([prediction["probability"] for prediction in predictions])
    difference = scores - expected.transpose(2, 0, 1).ravel()
    assert np.abs(difference - difference.mean()).max() < 0.06


def imagenet_input(image):
    scale = round(SIDE * 256 / 224) / min(image.size)
    resized = image.resize([int(side * scale) for side in image.size], Image.Resampling.BILINEAR)
    left, top = (round((side - SIDE) / 2) for side in resized.size)
    pixels = np.asarray(resized.crop((left, top, left + SIDE, top + SIDE))) / 255
    return (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("plain.jpg", "RGB", {}),
        ("progressive.jpg", "RGB", {"progressive": True}),
        ("grey.jpg", "L", {}),
        ("really_a_png.jpg", "RGB", {"format": "PNG"}),
        ("ink.jpg", "CMYK", {}),
        ("lossy.webp", "RGB", {}),
        ("照片 lossless.webp", "RGBA", {"lossless": True}),
        *[(f"{mode}.bmp", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
        *[(f"{mode}.png", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
    ],
)
def test_reads_each_kind_of_image(pixel_model, photo, tmp_path, name, mode, options):
    photo.convert(mode).save(tmp_path / name, **options)
    assert_sees(
        pixel_model, tmp_path / name, imagenet_input(Image.open(tmp_path / name).convert("RGB"))
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_turns_an_image_upright(pixel_model, photo, tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    photo.save(path, exif=exif)
    assert_sees(pixel_model, path, imagenet_input(ImageOps.exif_transpose(Image.open(path))))


def test_reads_16_bits(pixel_model, photo, tmp_path):
    grey = photo.convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert_sees(pixel_model, tmp_path / "deep.png", imagenet_input(grey.convert("RGB")))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
def test_refuses_half_an_image(pixel_model, photo, tmp_path, suffix):
    path = tmp_path / f"half.{suffix}"
    photo.save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = run_cli("classify", pixel_model, path)
    assert result.returncode == 1
    assert "truncated" in result.stderr


def test_preprocessing_flags(pixel_model, photo, tmp_path):
    photo.save(tmp_path / "photo.png")
    stretched = np.asarray(photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) / 255
    flags = [
        "--resize",
        "0",
        "--interpolation",
        "bicubic",
        "--bgr",
        "--mean",
        "0.1,0.2,0.9",
        "--std",
        "0.5",
    ]
    expected = (stretched[..., ::-1] - [0.1, 0.2, 0.9]) / 0.5
    assert_sees(pixel_model, tmp_path / "photo.png", expected, *flags)


def test_carries_on_past_bad_images(colour_model, photo, blue, tmp_path):
    photo.save(tmp_path / "a_cut.jpg")
    (tmp_path / "a_cut.jpg").write_bytes((tmp_path / "a_cut.jpg").read_bytes()[:800])
    (tmp_path / "a_cut.png").write_bytes(blue.read_bytes()[:60])
    (tmp_path / "a_empty.png").touch()
    (tmp_path / "notes.txt").write_text("not an image")
    result = run_cli("classify", colour_model, tmp_path, tmp_path / "none.jpg", "--top", 1)
    assert result.returncode == 1
    assert "class 2" in result.stdout
    for words in ["a_cut.jpg: ", "a_cut.png: ", "a_empty.png: ", "none.jpg: ", "4 of 5 failed"]:
        assert words in result.stderr


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(NAMES).encode(),
        ("\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n").encode(),
        "\n".join(NAMES).encode("utf-16"),
        json.dumps(NAMES).encode(),
        json.dumps({"depths": [3], "id2label": dict(reversed(list(enumerate(NAMES))))}).encode(),
    ],
)
def test_reads_each_kind_of_label_file(colour_model, blue, tmp_path, content):
    (tmp_path / "labels").write_bytes(content)
    result = run_cli("classify", colour_model, blue, "--labels", tmp_path / "labels", "--json")
    predictions = json.loads(result.stdout)[0]["predictions"]
    assert predictions[0]["index"] == 2
    assert {p["index"]: p["label"] for p in predictions} == dict(enumerate(NAMES))


AWKWARD = ["tench, Tinca tinca", "jack-o'-lantern #1", 'a "3\\4" {inch} nail\'s （钉）\xa0:']


@pytest.mark.parametrize(
    "content",
    [
        repr(dict(enumerate(AWKWARD))),
        pprint.pformat(dict(enumerate(AWKWARD)), width=20).replace("\n", "\r\n"),
        "# ImageNet\nclass_names = {{\n  2: {2!r},  # it's last\n  0: u{0!r},\n  1: {1!r},\n}}\n".format(*AWKWARD),
        "".join(f"{index}: {name!r},\n" for index, name in enumerate(AWKWARD)),
        repr({str(index): ("n0144", name) for index, name in enumerate(AWKWARD)}),
        f"names = {AWKWARD!r}",
        "classes = ({!r},\n{!r},\n{!r})".format(*AWKWARD),
    ],
)  # fmt: skip
def test_reads_labels_in_pythons_notation(colour_model, blue, tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content.encode())
    result = run_cli("classify", colour_model, blue, "--labels", tmp_path / "labels.txt", "--json")
    assert result.returncode == 0, result.stderr
    predictions = json.loads(result.stdout)[0]["predictions"]
    assert {p["index"]: p["label"] for p in predictions} == dict(enumerate(AWKWARD))


def test_scaling_is_refused_for_a_model_that_takes_integers(compile_model, blue):
    nodes = [node("Cast", "x", "a", to=1), node("GlobalAveragePool", "a")]
    model = compile_model(make_model(nodes, {"x": np.zeros((1, 3, 4, 4), np.uint8)}))
    assert run_cli("classify", model, blue).returncode == 0
    assert "leave out --mean" in run_cli("classify", model, blue, "--mean", "0.5").stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb", "2 labels, but the model has 3"),
        ("{", "malformed"),
        ("", "no labels"),
        ("{0: 'a', 1: 'b', 3: 'c'}", "class 2 has no label"),
        ("# names\n{0: 'a',\n 1: 'b,\n 2: 'c'}", "line 4"),
        ("{0: 'a\u2019,\n 1: 'b',\n 2: 'c'}", "U+2019"),
        ("{0: 'a',\n 1： 'b',\n 2: 'c'}", "line 2: '：' (U+FF1A) is full-width"),
    ],
)
def test_refuses_bad_label_files(colour_model, blue, tmp_path, content, message):
    (tmp_path / "labels").write_text(content)
    result = run_cli("classify", colour_model, blue, "--labels", tmp_path / "labels")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_json_file_is_never_read_as_lines(colour_model, blue, tmp_path):
    (tmp_path / "labels.json").write_text(f"// colours\n\n{json.dumps(NAMES)}\n// end")
    result = run_cli("classify", colour_model, blue, "--labels", tmp_path / "labels.json", "--json")
    assert json.loads(result.stdout)[0]["predictions"][0]["label"] == NAMES[2]
