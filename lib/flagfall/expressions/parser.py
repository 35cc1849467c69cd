"""From text to a tree. Python's parser reads the syntax, and all but a short list of its nodes is refused."""

import ast
import re
from decimal import Decimal

from flagfall.errors import suggest
from flagfall.expressions.functions import FUNCTIONS, NAMED_FUNCTIONS
from flagfall.expressions.tree import (
    CallNode,
    ColumnNode,
    ComparisonNode,
    ConstantNode,
    ExpressionError,
    ListNode,
    Node,
    Scalar,
)
from flagfall.kernels.arrays import EXACT_IN_A_FLOAT

MAX_CHARACTERS = 20_000

_MAX_DEPTH = 100
_QUOTED = re.compile(r"""(?P<text>"[^"]*"|'[^']*')|`(?P<column>[^`]+)`""")
_TRUTH_WORDS = {"true": True, "false": False}
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.USub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.In: "in",
    ast.NotIn: "not in",
}
_EXAMPLES = """Write it like "0 <= a / b < 10", "kind in ['a', 'b']" or "`start time` >= '2024-01-01'"."""
_TEST_FOR_MISSING = "Test for a missing value with is_missing(x)."
# For what a user of Python or pandas is likely to try.
_REMEDIES: dict[type, str] = {
    ast.BitAnd: "Write and in place of &.",
    ast.BitOr: "Write or in place of |.",
    ast.Invert: "Write not in place of ~.",
    ast.BitXor: "Write ** for a power.",
    ast.Is: _TEST_FOR_MISSING,
    ast.IsNot: _TEST_FOR_MISSING,
    ast.Constant: _TEST_FOR_MISSING,
    ast.IfExp: "Write where(condition, a, b).",
    ast.Attribute: "Call a function like log(x), and put backticks round a column's name if it has a dot.",
    ast.List: "A list can only follow in or not in.",
}
_TOO_DEEP = f"it is nested more than {_MAX_DEPTH} operations deep. Compute parts of it as derived columns."


def parse(text: str) -> Node:
    """The tree of the expression `text`. Raises `ExpressionError` if it is not in the language."""
    if len(text) > MAX_CHARACTERS:
        raise ExpressionError(
            f"it has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}. Prepare the input beforehand."
        )
    python_text, aliases = _without_backticks(text)
    try:
        syntax = ast.parse(python_text.strip(), mode="eval")
    except (SyntaxError, ValueError):
        raise ExpressionError(f"its syntax is wrong. {_EXAMPLES}") from None
    except (RecursionError, MemoryError):  # how Python's parser reports deep nesting
        raise ExpressionError(_TOO_DEEP) from None
    return _Translator(aliases).translate(syntax.body, depth=0)


def _without_backticks(text: str) -> tuple[str, dict[str, str]]:
    """The text with an identifier in place of each backticked name, and the name behind each identifier."""
    aliases: dict[str, str] = {}

    def substitute(match: re.Match[str]) -> str:
        if match["text"]:
            return match["text"]
        alias = f"__column_{len(aliases)}"
        aliases[alias] = match["column"]
        return f" {alias} "

    return _QUOTED.sub(substitute, text), aliases


class _Translator:
    """Turns Python's nodes into ours."""

    def __init__(self, aliases: dict[str, str]) -> None:
        self._aliases = aliases

    def translate(self, node: ast.expr, depth: int) -> Node:
        if depth > _MAX_DEPTH:
            raise ExpressionError(_TOO_DEEP)
        value = _constant(node)
        if value is not None:
            return ConstantNode(value)
        match node:
            case ast.Name(name):
                return ColumnNode(self._aliases.get(name, name))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.translate(operand, depth + 1)
            case ast.UnaryOp(operator, operand):
                return CallNode(_symbol(operator), self._translate_all([operand], depth))
            case ast.BinOp(left, operator, right):
                return CallNode(_symbol(operator), self._translate_all([left, right], depth))
            case ast.BoolOp(operator, operands):
                return CallNode(_symbol(operator), self._translate_all(operands, depth))
            case ast.Compare():
                return self._comparison(node, depth)
            case ast.Call(ast.Name(name)):
                return self._call(self._aliases.get(name, name), node, depth)
            case ast.Call(function):
                raise _unsupported(function)
        raise _unsupported(node)

    def _translate_all(self, nodes: list[ast.expr], depth: int) -> tuple[Node, ...]:
        return tuple(self.translate(node, depth + 1) for node in nodes)

    def _comparison(self, node: ast.Compare, depth: int) -> ComparisonNode:
        operators = tuple(map(_symbol, node.ops))
        operands = [self.translate(node.left, depth + 1)]
        for operator, operand in zip(operators, node.comparators, strict=True):
            if isinstance(operands[-1], ListNode):
                raise ExpressionError("nothing can be compared with a list. Join the two tests with and.")
            if operator in ("in", "not in"):
                operands.append(_constant_list(operand))
            else:
                operands.append(self.translate(operand, depth + 1))
        return ComparisonNode(operators, tuple(operands))

    def _call(self, name: str, node: ast.Call, depth: int) -> CallNode:
        if name not in NAMED_FUNCTIONS:
            raise ExpressionError(f"there is no function {name!r}. {suggest(name, NAMED_FUNCTIONS)}")
        function = FUNCTIONS[name]
        if node.keywords:
            raise ExpressionError(f"the arguments of {name} cannot be named. {function.usage}")
        if all(len(signature.parameters) != len(node.args) for signature in function.signatures):
            raise ExpressionError(f"{name} has the wrong number of arguments. {function.usage}")
        call = CallNode(name, self._translate_all(node.args, depth))
        if function.check:
            function.check(call)
        return call


def _symbol(operator: ast.AST) -> str:
    if type(operator) not in _OPERATORS:
        raise _unsupported(operator)
    return _OPERATORS[type(operator)]


def _unsupported(node: ast.AST) -> ExpressionError:
    return ExpressionError(
        f"it uses syntax that expressions do not have. {_REMEDIES.get(type(node), _EXAMPLES)}"
    )


def _constant_list(node: ast.expr) -> ListNode:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        values = [value for value in map(_constant, node.elts) if value is not None]
        if len(values) == len(node.elts):
            return ListNode(tuple(values))
    raise ExpressionError("in takes a list of constants. Write it like kind in ['a', 'b'].")


def _constant(node: ast.expr) -> Scalar | None:
    """The node's value, or None if it is no constant."""
    match node:
        case ast.Constant(str(value) | bool(value)):
            return value
        case ast.Constant(int(number) | float(number)):
            return _number(number)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return _number(-number)
        case ast.Name(word):
            return _TRUTH_WORDS.get(word)
    return None


def _number(value: float) -> float | Decimal:
    if isinstance(value, int) and abs(value) >= EXACT_IN_A_FLOAT:
        return Decimal(value)
    return float(value)
