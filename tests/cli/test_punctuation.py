"""Full-width punctuation looks like ASCII, so an error has to name it."""

# ruff: noqa: RUF001
import onnx
import pytest

import acl
import upslope as up
from acl_support import run_python
from caffe_support import write_network
from support import make_model, node, run_cli

MODEL = make_model([node("Relu", "x")], {"x": [1, 3, 4, 4]})


def assert_names(mark, message):
    assert f"'{mark}' (U+{ord(mark):04X}) is full-width" in message, message


@pytest.mark.parametrize(
    ("flag", "mark"),
    [
        ("--input_shape=x：1,3,4,4", "："),
        ("--input_shape=x:1，3，4，4", "，"),
        ("--input_shape=x:1,3,4,4；z:1", "；"),
        ("--input_shape=x:1～2,3,4,4", "～"),
        ("--input_shape=“x:1,3,4,4”", "“"),
        ("--dynamic_batch_size=1、2", "、"),
        ("--out_nodes=y：0", "："),
        ("--log＝info", "＝"),
        ("—log=info", "—"),
        ("--log=info\u3000--mode=0", "\u3000"),
        ("--soc_version=Ascend310\u3000--output_type=FP16", "\u3000"),
    ],
)
def test_in_atcs_flags(atc, flag, mark):
    result = atc(MODEL, flag)
    assert result.returncode == 255
    assert_names(mark, result.stdout)


@pytest.mark.parametrize(
    ("arguments", "mark"),
    [
        ("compile m.onnx --shape x：1,3,4,4", "："),
        ("compile m.onnx --shape x:1,3,4,4；z:1", "；"),
        ("compile m.onnx －o m.om", "－"),
        ("classify m.onnx a.png --mean 0.5，0.5，0.5", "，"),
        ("compile m.onnx -o m.om\u3000--precision=fp16", "\u3000"),
        ("classify m.onnx —bgr", "—"),
        ("run m.onnx --input x＝x.npy", "＝"),
    ],
)
def test_in_upslopes_flags(tmp_path, arguments, mark):
    onnx.save(MODEL, tmp_path / "m.onnx")
    result = run_cli(*arguments.split(" "), cwd=tmp_path)
    assert result.returncode != 0
    assert_names(mark, result.stderr)


def test_names_may_have_it_and_are_not_blamed(tmp_path):
    onnx.save(
        make_model([node("Relu", "图（1）")], {"图（1）": ["n"]}), tmp_path / "模型（1）.onnx"
    )
    command = "compile", "模型（1）.onnx", "-o", "结果（1）.om", "--shape"
    assert run_cli(*command, "图（1）:2", cwd=tmp_path).returncode == 0
    result = run_cli(*command, "z:2", cwd=tmp_path)
    assert result.returncode == 1
    assert "full-width" not in result.stderr


@pytest.mark.parametrize(
    ("line", "mark"),
    [("mean_chn_0： 1", "："), ("min_chn_0: 0。5", "。"), ("\u3000crop: false", "\u3000")],
)
def test_in_an_aipp_file(atc, tmp_path, line, mark):
    text = f"aipp_op {{  # 注释：可以，\naipp_mode: static\ninput_format: RGB888_U8\n{line}\n}}"
    (tmp_path / "aipp.cfg").write_bytes(text.encode())
    output = atc(MODEL, f"--insert_op_conf={tmp_path}/aipp.cfg").stdout
    assert_names(mark, output)
    assert "line 4" in output


@pytest.mark.parametrize(
    ("setting", "mark"), [("top: “b”", "“"), ('top: "b”', "”"), ("a ｛ }", "｛")]
)
def test_in_a_prototxt(tmp_path, setting, mark):
    text, weights = write_network(tmp_path, [("ReLU", "data > 图（1）", setting)])
    with pytest.raises(up.Error, match="line 6") as caught:
        up.compile(text, tmp_path / "m.om", weight=weights)
    assert_names(mark, str(caught.value))


@pytest.mark.parametrize(
    ("text", "mark"),
    [
        ('{"a（1）"：1}', "："),
        ('{"a": [1，2]}', "，"),
        ("{“a”: 1}", "“"),
        ('{"a”: 1,\n"b": 2}', "”"),
    ],
)
@pytest.mark.parametrize("option", ["calibration", "op_file"])
def test_in_json(compile_model, tmp_path, option, text, mark):
    (tmp_path / "c.json").write_bytes(("\n" + text).encode())
    with pytest.raises(up.Error, match="line 2") as caught:
        compile_model(MODEL, **{option: tmp_path / "c.json"})
    assert_names(mark, str(caught.value))


def test_in_acls_settings(tmp_path):
    (tmp_path / "acl.json").write_bytes("｛｝".encode())
    assert acl.init(str(tmp_path / "acl.json")) == 100006
    assert_names("｛", acl.get_recent_err_msg())
    assert_names("，", run_python("", ASCEND_RT_VISIBLE_DEVICES="0，1").stderr)
