"""Turns the kernels that `engine.portable` compiles into readable C99 that gives the same bits.

It takes numbers, arrays and records of fixed layout, tuples of numbers, `if`, `while`, `for` over a range or an array,
and calls of other portable kernels. Anything else is refused by name. Two things are the kernel's to ensure: no index
is negative, and an integer that is made only of 32-bit ones stays within 32 bits.
"""
