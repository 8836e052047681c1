"""A user's own cost: traced once, and split into squares and the rest for Gauss-Newton."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mbctl.errors import InputError, require_known
from mbctl.kernel.ops import UNARY
from mbctl.logs.signals import Signals
from mbctl.models.physical import Physical, Symbol, Trace

Formula = Callable[[Any], Any] | str
"""A function of the signals, as `s.name` or `s["name"]`; or text such as "(o2 - 3.2) ** 2"."""

_QUOTES = "a name with spaces, dots or dashes needs quotes"
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
}
_FUNCTIONS = {name: getattr(np, name) for name in UNARY} | {
    "abs": np.absolute,
    "min": np.minimum,
    "max": np.maximum,
}


@dataclass(frozen=True, kw_only=True)
class OwnCost:
    """`equations.output(ops, outputs, drivers, _)` gives the rows: squares, the rest, `until`."""

    equations: Physical
    weights: tuple[float, ...]  # on each row's square
    prices: tuple[float, ...]  # on the row itself

    @classmethod
    def of(cls, cost: Formula | None, until: Formula | None, signals: Signals) -> OwnCost:
        names = signals.outputs + signals.drivers
        trace = Trace(len(names))
        named = _Named({name: Symbol(trace, i) for i, name in enumerate(names)})
        squares, rest = _split(_traced(0.0 if cost is None else cost, named, trace))
        rows = [(index, weight, 0.0) for index, weight in squares] + [(rest.index, 0.0, 1.0)]
        if until is not None:
            rows.append((_traced(until, named, trace).index, 0.0, 0.0))
        readings, weights, prices = zip(*rows, strict=True)
        equations = Physical(
            state_names=signals.outputs,
            parameter_names=(),
            drivers=len(signals.drivers),
            nodes=tuple(trace.nodes),
            changes=(),
            readings=readings,
            is_field=False,
        )
        return cls(equations=equations, weights=weights, prices=prices)


class _Named:
    def __init__(self, symbols: dict[str, Symbol]) -> None:
        self._symbols = symbols

    def __getitem__(self, name: str) -> Symbol:
        require_known([name], self._symbols, "signal in a cost")
        return self._symbols[name]

    __getattr__ = __getitem__


def _traced(formula: Formula | float, named: _Named, trace: Trace) -> Symbol:
    try:
        if isinstance(formula, str):
            return trace.symbol(_value(ast.parse(formula.strip(), mode="eval").body, named))
        return trace.symbol(formula(named) if callable(formula) else formula)
    except SyntaxError as error:
        raise InputError(f"cannot read {formula!r} ({error.msg}); {_QUOTES}") from error
    except (TypeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"a cost must be one number for each stage: {error}") from error


def _value(node: ast.AST, named: _Named) -> Any:
    """Only arithmetic is understood, so a spec cannot run code."""
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.Name(name) | ast.Constant(str() as name):
            return named[name]
        case ast.BinOp(a, ast.Pow(), ast.Constant(2 | 3 | 4 as power)):
            return _value(a, named) ** power
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(a, named), _value(b, named))
        case ast.UnaryOp(sign, a) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(a, named))
        case ast.Call(ast.Name(name), arguments, []):
            require_known([name], _FUNCTIONS, "function")
            if len(arguments) == _FUNCTIONS[name].nin:
                return _FUNCTIONS[name](*(_value(each, named) for each in arguments))
    raise InputError(
        f"a formula cannot hold {ast.unparse(node)!r}; a power is x ** 2, and {_QUOTES}"
    )


def _split(cost: Symbol) -> tuple[list[tuple[int, float]], Symbol]:
    """The terms of a sum that are weight * value², as (value, weight), and the sum of the rest."""
    trace = cost.trace
    nodes = {index: node for node, index in trace.nodes.items()}
    squares, rest, terms = [], trace.symbol(0.0), [(cost.index, 1.0)]
    while terms:
        index, factor = terms.pop()
        match nodes.get(index):
            case ("add" | "subtract" as name, (a, b)):
                terms += [(a, factor), (b, factor if name == "add" else -factor)]
            case ("multiply", (a, b)) if isinstance(number := nodes.get(a), float):
                terms.append((b, factor * number))
            case ("multiply", (a, b)) if isinstance(number := nodes.get(b), float):
                terms.append((a, factor * number))
            case ("divide", (a, b)) if isinstance(number := nodes.get(b), float) and number:
                terms.append((a, factor / number))
            case ("multiply", (a, b)) if a == b and factor > 0:
                squares.append((a, factor))
            case ("power", (a, b)) if nodes.get(b) == 2.0 and factor > 0:
                squares.append((a, factor))
            case _:
                rest = rest + factor * Symbol(trace, index)
    return squares, rest
