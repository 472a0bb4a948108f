/* A custom operator in a shared library, in C99. The library exports one UpslopeOperator for each,
   and links to nothing. docs/custom-operators.md has an example. */
#ifndef UPSLOPE_CUSTOM_OP_H
#define UPSLOPE_CUSTOM_OP_H

#include <stddef.h>
#include <stdint.h>

#define UPSLOPE_OPERATOR_VERSION 1
#define UPSLOPE_MOST_AXES 16

/* C++ would hide a const object, and mangle a name. */
#ifdef __cplusplus
#define UPSLOPE_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define UPSLOPE_EXPORT __attribute__((visibility("default")))
#endif

/* The numbers are ONNX's. */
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

typedef struct UpslopeTensor {
  int32_t dtype;
  int32_t rank;
  /* While compiling, a size that is still open is some negative number. An output may copy it. */
  int64_t shape[UPSLOPE_MOST_AXES];
  void* data; /* row-major, on the host; null in infer */
} UpslopeTensor;

/* One of the three pointers is set. A single number is a list of one. */
typedef struct UpslopeAttribute {
  const char* name;
  size_t count;
  const int64_t* integers;
  const float* reals;
  const char* text; /* ends in a zero byte, which count leaves out */
} UpslopeAttribute;

typedef struct UpslopeCall {
  size_t input_count;
  const UpslopeTensor* inputs;
  size_t output_count;
  UpslopeTensor* outputs;
  size_t attribute_count;
  const UpslopeAttribute* attributes;
} UpslopeCall;

/* Both return null, or else a message that says what is wrong. Threads may call them at once. */
typedef struct UpslopeOperator {
  uint32_t version; /* UPSLOPE_OPERATOR_VERSION */
  /* Sets each output's type and shape, which start as the first input's. May be null. */
  const char* (*infer)(const UpslopeCall* call);
  /* Fills the outputs. It must not write to the inputs. */
  const char* (*run)(const UpslopeCall* call);
} UpslopeOperator;

#endif
