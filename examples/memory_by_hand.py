"""Two memories by Hebb's rule that are small enough to check by hand."""

from jaxneuro import memory

three = memory.store([[-1, -1, 1], [1, 1, 1]], "hebb")
print("3 W for two patterns of three neurons:", (3 * three.weights).round(), sep="\n")

four = memory.store([[1, 1, 1, -1], [-1, -1, -1, 1]], "hebb")
print("4 W for a pattern and its inverse:", 4 * four.weights, sep="\n")
print("4 times the field of the first:", 4 * memory.field(four, [1, 1, 1, -1]))
result = memory.recall(four, [1, -1, 1, -1])
print(f"one bit off is mended in {result.steps} step: {result.state}")
