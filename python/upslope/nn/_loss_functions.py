from upslope.nn._widening import narrowed as narrowed
from upslope.nn._widening import widened as widened
