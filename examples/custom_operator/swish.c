/* x / (1 + exp(-beta x)), as the ONNX operator com.example.Swish.
   cc -shared -fPIC swish.c -lm -o libswish.so */
#include <math.h>
#include <string.h>
#include <upslope/custom_op.h>

static const char* infer(const UpslopeCall* call) {
  if (call->input_count != 1 || call->output_count != 1) return "it has one input and one output";
  return call->inputs[0].dtype == UPSLOPE_FLOAT32 ? NULL : "it takes float32";
}

static const char* run(const UpslopeCall* call) {
  float beta = 1;
  for (size_t i = 0; i < call->attribute_count; ++i) {
    const UpslopeAttribute* attribute = &call->attributes[i];
    if (strcmp(attribute->name, "beta") == 0 && attribute->reals) beta = attribute->reals[0];
  }
  int64_t count = 1;
  for (int axis = 0; axis < call->inputs[0].rank; ++axis) count *= call->inputs[0].shape[axis];
  const float* x = call->inputs[0].data;
  float* y = call->outputs[0].data;
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] / (1 + expf(-beta * x[i]));
  return NULL;
}

UPSLOPE_EXPORT const UpslopeOperator Swish = {UPSLOPE_OPERATOR_VERSION, infer, run};
