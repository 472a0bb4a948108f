#pragma once

#include "upslope/tensor.h"

namespace upslope {

// Non-maximum suppression, of boxes [batch, count, 4] with scores [batch, classes, count]. A box is
// two opposite corners, or its center and its size. The result has a row for each class of each
// image, which lists the chosen boxes and then maybe -1s.
Tensor non_max_suppression(const Tensor& boxes, bool are_centered, const Tensor& scores,
                           const Tensor& max_chosen, const Tensor& max_iou,
                           const Tensor& min_score);

}  // namespace upslope
