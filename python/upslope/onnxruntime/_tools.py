"""Stand-ins for ONNX Runtime's model tools, which Upslope lacks.

Libraries such as optimum import the quantizer and the optimizer even to run a model. So the names
that they import exist, and a call of one is refused.
"""

import enum
import functools
from typing import Any

from upslope.onnxruntime._refusals import placeholder

ADVICE = "run this step with ONNX Runtime itself, and then run the model that it writes on Upslope"

# The real package has these. An import of anything in them that is not listed below is refused.
PACKAGES = ("backend", "datasets", "quantization", "tools", "transformers")

_ENUMS = {
    "CalibrationMethod": "MinMax Entropy Percentile Distribution",
    "QuantFormat": "QOperator QDQ",
    "QuantType": "QInt8 QUInt8 QFLOAT8E4M3FN QInt16 QUInt16 QInt4 QUInt4",
    "QuantizationMode": "IntegerOps QLinearOps",
}
_CALIBRATION = (
    "CalibraterBase CalibrationDataReader CalibrationMethod MinMaxCalibrater create_calibrator"
)
_QUANTIZATION = (
    "DynamicQuantConfig StaticQuantConfig get_qdq_config quantize_dynamic quantize_static"
)
_SETTINGS = "QuantFormat QuantType QuantizationMode"

MODULES = {
    "quantization": f"{_CALIBRATION} {_QUANTIZATION} {_SETTINGS} QDQQuantizer quant_pre_process "
    "quantize write_calibration_table",
    "quantization.calibrate": _CALIBRATION,
    "quantization.matmul_nbits_quantizer": "MatMulNBitsQuantizer",
    "quantization.onnx_quantizer": "ONNXQuantizer",
    "quantization.preprocess": "quant_pre_process",
    "quantization.qdq_quantizer": "QDQQuantizer",
    "quantization.quant_utils": _SETTINGS,
    "quantization.registry": "IntegerOpsRegistry QDQRegistry QLinearOpsRegistry",
    "quantization.shape_inference": "quant_pre_process",
    "tools": "",
    "tools.symbolic_shape_infer": "SymbolicShapeInference",
    "transformers.float16": "convert_float_to_float16",
    "transformers.fusion_options": "FusionOptions",
    "transformers.onnx_model": "OnnxModel",
    "transformers.onnx_model_bert": "BertOnnxModel",
    "transformers.optimizer": "optimize_by_fusion optimize_model",
}


@functools.cache
def _stand_in(package: str, name: str) -> Any:
    if name in _ENUMS:
        return enum.Enum(name, _ENUMS[name], module=f"upslope.onnxruntime.{package}", start=0)
    if name.endswith("Registry"):
        return {}  # of the operators that can be quantized
    return placeholder(f"onnxruntime.{package}.{name}", ADVICE)


def members_of(module: str) -> dict[str, Any]:
    """The contents of one of `MODULES`."""
    return {name: _stand_in(module.partition(".")[0], name) for name in MODULES[module].split()}
