import sys

N = 1
THIS = sys.modules[__name__]
