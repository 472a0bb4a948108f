/**
 * @file
 * The status codes of loading and running models.
 */
#ifndef UPSLOPE_ACL_ERROR_CODES_GE_ERROR_CODES_H
#define UPSLOPE_ACL_ERROR_CODES_GE_ERROR_CODES_H

#include <stdint.h>

/** The model's file cannot be opened. */
static const int32_t ACL_ERROR_GE_EXEC_MODEL_PATH_INVALID = 145002;
/** No model has that id: it was never loaded, or was unloaded. */
static const int32_t ACL_ERROR_GE_EXEC_MODEL_ID_INVALID = 145003;
/** The batch size, image size or shape is not one of the model's gears. */
static const int32_t ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID = 145013;

/** @{ */
/** Defined for programs that name it. Upslope never returns it. */
static const int32_t ACL_ERROR_GE_PARAM_INVALID = 145000;
static const int32_t ACL_ERROR_GE_EXEC_NOT_INIT = 145001;
static const int32_t ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID = 145006;
static const int32_t ACL_ERROR_GE_EXEC_MODEL_ADDR_INVALID = 145007;
static const int32_t ACL_ERROR_GE_EXEC_LOAD_MODEL_REPEATED = 145009;
static const int32_t ACL_ERROR_GE_DYNAMIC_INPUT_ADDR_INVALID = 145011;
static const int32_t ACL_ERROR_GE_DYNAMIC_INPUT_LENGTH_INVALID = 145012;
static const int32_t ACL_ERROR_GE_AIPP_NOT_EXIST = 145015;
static const int32_t ACL_ERROR_GE_FORMAT_INVALID = 145020;
static const int32_t ACL_ERROR_GE_SHAPE_INVALID = 145021;
static const int32_t ACL_ERROR_GE_DATATYPE_INVALID = 145022;
static const int32_t ACL_ERROR_GE_MEMORY_ALLOCATION = 245000;
static const int32_t ACL_ERROR_GE_INTERNAL_ERROR = 545000;
static const int32_t ACL_ERROR_GE_LOAD_MODEL = 545001;
/** @} */

#endif
