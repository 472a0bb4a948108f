from upslope.utils import data as data
