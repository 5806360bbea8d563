"""Whether a `keep` is safe behind a screen: it must decide alike for a low score and for the null that replaces it."""

import ast
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise, product

from tokenmill.config import expression
from tokenmill.config.expression import Column
from tokenmill.keep.evaluate import condition

# What a part of the expression may give for one row: with its low score, and with a null instead.
Outcomes = set[tuple[bool | None, bool | None]]
_TRUTHS = (True, False, None)


def reaching_below(tree: ast.expr, screened: Iterable[Column], below: float) -> float | None:
    """Return a score under `below` at which skipping a row could change its fate. `screened` would then be null."""
    nulls = dict.fromkeys(screened)
    for score in _low_scores(tree, below):
        numbers = {"score": score, "int_score": round(min(max(score, 0), 5))}
        known = {column: numbers[column.name] for column in nulls if column.name in numbers}
        if any(bool(scored) != bool(skipped) for scored, skipped in _outcomes(tree, known, nulls)):
            return score
    return None


def _low_scores(tree: ast.expr, below: float) -> Iterator[float]:
    """Yield first those that read well in a message. A condition can turn only at or between its own numbers."""
    literals = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    numbers = [sign * number for number in literals if isinstance(number, int | float) for sign in (1, -1)]
    marks = sorted({*(number for number in [*numbers, *range(6)] if number < below), below}, reverse=True)
    yield from marks[1:]
    yield from ((high + low) / 2 for high, low in pairwise(marks))
    yield from (below - 10.0**power for power in range(-4, 10))
    yield math.nextafter(below, -math.inf)


def _outcomes(node: ast.expr, known: Mapping[Column, float], nulls: Mapping[Column, None]) -> Outcomes:
    match node:
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            flip = {True: False, False: True, None: None}
            return {(flip[a], flip[b]) for a, b in _outcomes(inner, known, nulls)}
        case ast.Compare(left=left, ops=[_, _, *_] as ops, comparators=rights):
            links = [ast.Compare(a, [op], [b]) for op, (a, b) in zip(ops, pairwise([left, *rights]), strict=True)]
            return _outcomes(ast.BoolOp(ast.And(), [*links]), known, nulls)
        case ast.BoolOp(op=op, values=operands):
            # In SQL's logic, `or` is the larger and `and` the smaller of False, null and True.
            pick, rank = max if isinstance(op, ast.Or) else min, (False, None, True).index
            joined, *rest = (_outcomes(operand, known, nulls) for operand in operands)
            for more in rest:
                joined = {(pick(a, c, key=rank), pick(b, d, key=rank)) for (a, b), (c, d) in product(joined, more)}
            return joined
    columns = expression.columns(node)
    if columns <= known.keys():
        return {(condition(node)(known), condition(node)(nulls))}
    # A label, or a score beside another column, could come out either way.
    return {*product(_TRUTHS, _TRUTHS)} if columns & nulls.keys() else {(truth, truth) for truth in _TRUTHS}
