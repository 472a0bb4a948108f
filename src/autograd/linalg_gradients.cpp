#include "autograd/gradients.h"

namespace upslope::autograd {

void add_linalg_gradients(Formulas&) {}

}  // namespace upslope::autograd
