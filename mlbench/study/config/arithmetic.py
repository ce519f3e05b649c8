"""The arithmetic of `${eval:...}`. It runs in simpleeval, on numbers of bounded size."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from mlbench.errors import InputError

MAX_EXPRESSION_LENGTH = 500
MAX_MAGNITUDE = 1e100
_MAX_DIGITS = 100


def _raise_to_power(base: float, exponent: float) -> float:
    # The float power overflows at once, whereas the integer power would compute every digit.
    estimate = math.pow(base, exponent)
    return base**exponent if abs(estimate) <= MAX_MAGNITUDE else estimate


def _round_number(value: float, digits: int | None = None) -> float:
    if digits is not None and abs(digits) > _MAX_DIGITS:
        raise ValueError(f"round takes at most {_MAX_DIGITS} digits")
    return round(value, digits)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "round": _round_number,
    **{function.__name__: function for function in (int, float, abs, min, max)},
    **{name: getattr(math, name) for name in ("ceil", "floor", "sqrt", "exp", "log", "log2", "log10")},
}
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _raise_to_power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_NODE_TYPES = (ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.Compare, ast.IfExp, ast.Call)


class _NumberEvaluator(SimpleEval):
    """An evaluator in which every intermediate value is a number within `MAX_MAGNITUDE`."""

    nodes: dict[type, Any]

    def __init__(self) -> None:
        super().__init__(_OPERATORS, _FUNCTIONS, {"pi": math.pi, "e": math.e})
        self.nodes = {node_type: _require_number(self.nodes[node_type]) for node_type in _NODE_TYPES}


def _require_number(evaluate_node: Callable[[ast.AST], Any]) -> Callable[[ast.AST], Any]:
    def evaluate_checked(node: ast.AST) -> Any:
        value = evaluate_node(node)
        if not isinstance(value, int | float) or not abs(value) <= MAX_MAGNITUDE:
            raise ValueError(f"{ast.unparse(node)} is not a number of magnitude at most {MAX_MAGNITUDE:g}")
        return value

    return evaluate_checked


def evaluate_expression(*arguments: Any) -> int | float:
    """Return the value of the single arithmetic expression in `arguments`. Raise `InputError` if invalid."""
    if len(arguments) != 1:
        raise InputError("eval takes one expression. Put it in quotes: ${eval:'min(${n}, 100)'}")
    expression = str(arguments[0]).strip()
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise InputError(f"eval takes at most {MAX_EXPRESSION_LENGTH} characters. Shorten the expression")
    try:
        return _NumberEvaluator().eval(expression, ast.parse(expression, mode="eval").body)
    except (InvalidExpression, SyntaxError, ArithmeticError, ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"eval cannot compute {expression!r} ({str(error).rstrip('.')}). Use numbers, keys written "
            f"as ${{n}}, + - * / // % **, and {', '.join(_FUNCTIONS)}"
        ) from None
