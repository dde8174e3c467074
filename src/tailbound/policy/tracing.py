"""Arrays that record what is done to them as an ONNX graph, so that code for NumPy is exported."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np

from tailbound.core.errors import import_extra

_OPSET, _IR_VERSION = 18, 8


@cache
def onnx_package() -> Any:
    return import_extra("onnx")


def _type(dtype: Any) -> int:
    return onnx_package().helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declare(name: str, shape: Sequence[int | str], dtype: Any) -> Any:
    return onnx_package().helper.make_tensor_value_info(name, _type(dtype), ["batch", *shape])


def _binary(operator: str, function: Any, swapped: bool = False) -> Callable[..., Traced]:
    def apply(self: Traced, other: Any) -> Traced:
        return self.graph.apply(operator, function, *[self, other][:: -1 if swapped else 1])

    return apply


def _unary(operator: str, function: Any) -> Callable[[Graph, Traced], Traced]:
    return lambda graph, values: graph.apply(operator, function, values)


def _example(value: Any) -> Any:
    return value.example if isinstance(value, Traced) else value


class _Size(int):
    """The length of an axis in the example, and where the graph finds its true one."""

    of: Traced
    axis: int

    def name(self) -> str:
        ends = {"start": self.axis, "end": self.axis + 1}
        return self.of.graph.node("Shape", [self.of.name], np.array([self]), **ends).name


class Traced:
    """A value in the graph. Its example, a batch of one, lets NumPy work out shapes and types."""

    __array_ufunc__ = None  # so that NumPy leaves `array + traced` to us

    def __init__(self, graph: Graph, name: str, example: Any) -> None:
        self.graph, self.name, self.example = graph, name, example

    @property
    def shape(self) -> tuple[int, ...]:
        """Given to `reshape`, these follow the batch and the slots as they vary."""
        sizes = tuple(map(_Size, self.example.shape))
        for axis, size in enumerate(sizes):
            size.of, size.axis = self, axis
        return sizes

    def __array_namespace__(self) -> Graph:
        return self.graph

    def __len__(self) -> int:
        return len(self.example)

    __add__ = __radd__ = _binary("Add", np.add)
    __mul__ = __rmul__ = _binary("Mul", np.multiply)
    __sub__, __truediv__ = _binary("Sub", np.subtract), _binary("Div", np.divide)
    __rsub__, __pow__ = _binary("Sub", np.subtract, swapped=True), _binary("Pow", np.power)
    __rmatmul__ = _binary("MatMul", np.matmul, swapped=True)
    __gt__, __le__ = _binary("Greater", np.greater), _binary("LessOrEqual", np.less_equal)
    __ge__ = _binary("GreaterOrEqual", np.greater_equal)
    __lt__ = _binary("Less", np.less)
    __and__ = __rand__ = _binary("And", np.logical_and)
    __or__ = _binary("Or", np.logical_or)
    __rtruediv__ = _binary("Div", np.divide, swapped=True)
    __eq__ = _binary("Equal", np.equal)  # type: ignore[assignment]

    def _then(self, operator: str, example: Any, *settings: Any, **attributes: Any) -> Traced:
        inputs = [self.name, *(self.graph.name_of(setting, np.int64) for setting in settings)]
        return self.graph.node(operator, inputs, example, **attributes)

    def __getitem__(self, index: Any) -> Traced:
        """One place, one slice or one new axis, among axes that are taken whole."""
        keys = index if isinstance(index, tuple) else (index,)
        axis, key = next((n, k) for n, k in enumerate(keys) if k not in (..., slice(None)))
        axis -= len(keys) * (keys[0] is ...)
        if key is None:
            return self._then("Unsqueeze", self.example[index], [axis])
        if isinstance(key, int):
            return self._then("Gather", self.example[index], key, axis=axis)
        stop = np.iinfo(np.int64).max if key.stop is None else key.stop
        return self._then("Slice", self.example[index], [key.start or 0], [stop], [axis])

    def __iter__(self) -> Iterator[Traced]:
        return (self[place] for place in range(len(self)))

    def __neg__(self) -> Traced:
        return self.graph.apply("Neg", np.negative, self)

    def __abs__(self) -> Traced:
        return self.graph.apply("Abs", np.abs, self)

    def __invert__(self) -> Traced:
        return self.graph.apply("Not", np.logical_not, self)

    def swapaxes(self, first: int, second: int) -> Traced:
        order = list(range(self.example.ndim))
        order[first], order[second] = second, first
        return self._then("Transpose", self.example.swapaxes(first, second), perm=order)

    @property
    def T(self) -> Traced:
        return self._then("Transpose", self.example.T)

    def astype(self, dtype: Any) -> Traced:
        return self._then("Cast", self.example.astype(dtype), to=_type(dtype))

    def reshape(self, *shape: int) -> Traced:
        graph, example = self.graph, self.example.reshape(shape)
        sizes = [n.name() if isinstance(n, _Size) else graph.name_of([n], np.int64) for n in shape]
        whole = graph.node("Concat", sizes, np.array(shape), axis=0)
        return graph.node("Reshape", [self.name, whole.name], example)

    def max(self, axis: int, keepdims: bool = False) -> Traced:
        example = self.example.max(axis, keepdims=keepdims)
        return self._then("ReduceMax", example, [axis], keepdims=int(keepdims))

    def min(self, axis: int) -> Traced:
        return self._then("ReduceMin", self.example.min(axis), [axis], keepdims=0)

    def sum(self, axis: int) -> Traced:
        return self._then("ReduceSum", self.example.sum(axis), [axis], keepdims=0)

    def any(self, axis: int) -> Traced:
        return self.astype(np.float32).sum(axis) > 0

    def all(self, axis: int) -> Traced:
        return (~self).astype(np.float32).sum(axis) <= 0

    def cumsum(self, axis: int) -> Traced:
        return self._then("CumSum", self.example, axis)

    def clip(self, low: Any, high: Any) -> Traced:
        return self.graph.apply("Min", np.minimum, self.graph.maximum(self, low), high)


class Graph:
    """Stands in for the `numpy` module."""

    arange = staticmethod(np.arange)
    exp, log, tanh = _unary("Exp", np.exp), _unary("Log", np.log), _unary("Tanh", np.tanh)
    sin, cos = _unary("Sin", np.sin), _unary("Cos", np.cos)
    sqrt, floor = _unary("Sqrt", np.sqrt), _unary("Floor", np.floor)

    def __init__(self) -> None:
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.constants: list[Any] = []
        self.nodes: list[Any] = []

    def input(self, name: str, shape: Sequence[int | str], dtype: Any) -> Any:
        """An axis with a name in place of a length can vary, as the batch's does."""
        self.inputs.append(_declare(name, shape, dtype))
        sizes = [1 if isinstance(size, str) else size for size in shape]
        return Traced(self, name, np.zeros((1, *sizes), dtype))

    def model(self, name: str, advice: str, metadata: Mapping[str, str]) -> Any:
        helper = onnx_package().helper
        model = helper.make_model(
            helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.constants),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="tailbound",
            doc_string=advice,
        )
        helper.set_model_props(model, metadata)
        return model

    def output(self, name: str, value: Traced) -> None:
        self.nodes.append(onnx_package().helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(_declare(name, value.example.shape[1:], value.example.dtype))

    def node(self, operator: str, inputs: list[str], example: Any, **attributes: Any) -> Traced:
        name = f"value{len(self.nodes)}"
        self.nodes.append(onnx_package().helper.make_node(operator, inputs, [name], **attributes))
        return Traced(self, name, example)

    def name_of(self, value: Any, dtype: Any) -> str:
        if isinstance(value, Traced):
            return value.name if value.example.dtype == dtype else value.astype(dtype).name
        name = f"constant{len(self.constants)}"
        self.constants.append(
            onnx_package().numpy_helper.from_array(np.asarray(value, dtype), name)
        )
        return name

    def apply(self, operator: str, function: Any, *operands: Any) -> Traced:
        examples = list(map(_example, operands))
        dtype = np.result_type(*examples)
        with np.errstate(all="ignore"):  # Only the example's shape and type matter.
            example = function(*examples)
        return self.node(operator, [self.name_of(x, dtype) for x in operands], example)

    def isfinite(self, values: Traced) -> Traced:
        """No comparison holds for a NaN."""
        return abs(values) <= np.finfo(values.example.dtype).max

    def maximum(self, values: Traced, other: Any) -> Traced:
        return self.apply("Max", np.maximum, values, other)

    def where(self, condition: Any, chosen: Any, other: Any) -> Traced:
        dtype = np.result_type(_example(chosen), _example(other))
        inputs = [self.name_of(condition, bool), *(self.name_of(x, dtype) for x in (chosen, other))]
        example = np.where(*map(_example, (condition, chosen, other))).astype(dtype)
        return self.node("Where", inputs, example)

    def take(self, table: Any, places: Traced) -> Traced:
        inputs = [self.name_of(table, table.dtype), places.name]
        return self.node("Gather", inputs, table.take(places.example, mode="clip"))

    def broadcast_arrays(self, *arrays: Traced) -> list[Traced]:
        zero = reduce(add, (0 * array for array in arrays))
        return [array + zero for array in arrays]

    def stack(self, parts: Sequence[Traced], axis: int = 0) -> Traced:
        return self.concatenate([part[(*[slice(None)] * axis, None)] for part in parts], axis)

    def concatenate(self, parts: Sequence[Traced], axis: int) -> Traced:
        example = np.concatenate([part.example for part in parts], axis)
        return self.node("Concat", [part.name for part in parts], example, axis=axis)
