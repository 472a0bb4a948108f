/// @file
/// All of Upslope's C++ API.
#pragma once

#include "upslope/autograd.h"
#include "upslope/error.h"
#include "upslope/jit.h"
#include "upslope/model.h"
#include "upslope/ops.h"
#include "upslope/tensor.h"
