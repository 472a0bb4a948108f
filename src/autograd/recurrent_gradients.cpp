#include "autograd/gradients.h"

namespace upslope::autograd {

void add_recurrent_gradients(Formulas&) {}

}  // namespace upslope::autograd
