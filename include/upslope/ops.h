/// @file
/// All the operators, under PyTorch's names and with its broadcasting and type promotion.
///
/// A negative axis counts from the end. Wherever a Tensor is taken, a plain number will do. An
/// undefined Tensor, written `{}`, stands for Python's None.
#pragma once

#include "upslope/ops/creation.h"
#include "upslope/ops/elementwise.h"
#include "upslope/ops/layers.h"
#include "upslope/ops/reductions.h"
#include "upslope/ops/shapes.h"
