/**
 * @file
 * The interface of a custom operator in a shared library, in C99.
 *
 * The library exports one `UpslopeOperator` for each operator, and links to nothing of Upslope's.
 * docs/custom-operators.md has an example.
 */
#ifndef UPSLOPE_CUSTOM_OP_H
#define UPSLOPE_CUSTOM_OP_H

#include <stddef.h>
#include <stdint.h>

/** The version of this interface, to put in `UpslopeOperator::version`. */
#define UPSLOPE_OPERATOR_VERSION 1
/** The maximum rank of a custom operator's tensors. */
#define UPSLOPE_MOST_AXES 16

#ifdef __cplusplus
/** Put it before an `UpslopeOperator`'s definition, to export that under its plain C name. */
#define UPSLOPE_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define UPSLOPE_EXPORT __attribute__((visibility("default")))
#endif

/** The element types, for `UpslopeTensor::dtype`. The numbers are ONNX's. */
enum { /* NOLINT(performance-enum-size): C has no other */
       UPSLOPE_FLOAT32 = 1,
       UPSLOPE_UINT8 = 2,
       UPSLOPE_INT8 = 3,
       UPSLOPE_UINT16 = 4,
       UPSLOPE_INT16 = 5,
       UPSLOPE_INT32 = 6,
       UPSLOPE_INT64 = 7,
       UPSLOPE_BOOL = 9,
       UPSLOPE_FLOAT16 = 10,
       UPSLOPE_FLOAT64 = 11,
       UPSLOPE_UINT32 = 12,
       UPSLOPE_UINT64 = 13,
       UPSLOPE_BFLOAT16 = 16
};

/** An input or output of a custom operator. */
typedef struct UpslopeTensor {
  /** The element type, such as `UPSLOPE_FLOAT32`. */
  int32_t dtype;
  /** The number of axes. */
  int32_t rank;
  /**
   * The size of each axis. While a model is compiled, a dynamic size is a negative code, which
   * `infer` may copy to an output but must not compute with.
   */
  int64_t shape[UPSLOPE_MOST_AXES];
  /** The elements, in row-major order and in host memory. It is null in `infer`. */
  void* data;
} UpslopeTensor;

/** An attribute of the operator's node. Exactly one of its three value pointers is set. */
typedef struct UpslopeAttribute {
  /** The attribute's name in the model. */
  const char* name;
  /** The number of values, or the length of `text`. A single number is a list of one. */
  size_t count;
  /** The values of an integer attribute. */
  const int64_t* integers;
  /** The values of a floating-point attribute. */
  const float* reals;
  /** The value of a string attribute. It ends in a zero byte, which `count` leaves out. */
  const char* text;
} UpslopeAttribute;

/** The operands and attributes of one node. They are valid only during the call. */
typedef struct UpslopeCall {
  /** The length of `inputs`. */
  size_t input_count;
  /** The node's inputs, in order. */
  const UpslopeTensor* inputs;
  /** The length of `outputs`. */
  size_t output_count;
  /** The node's outputs, which `infer` describes and `run` fills. */
  UpslopeTensor* outputs;
  /** The length of `attributes`. */
  size_t attribute_count;
  /** The node's attributes. Look them up by name. */
  const UpslopeAttribute* attributes;
} UpslopeCall;

/**
 * A custom operator. Each of its functions returns null, or else a message that says what is wrong.
 * Several threads may call them at once.
 */
typedef struct UpslopeOperator {
  /** Must be `UPSLOPE_OPERATOR_VERSION`. */
  uint32_t version;
  /** Sets each output's type and shape, which start as the first input's. It may be null. */
  const char* (*infer)(const UpslopeCall* call);
  /** Fills the outputs, which are already allocated. It must not write to the inputs. */
  const char* (*run)(const UpslopeCall* call);
} UpslopeOperator;

#endif
