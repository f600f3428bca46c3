"""Long work on arrays: spread over this process's threads, and stopped by Ctrl-C or SIGTERM.

Kernels release the GIL, so threads run them side by side. Python handles a signal only once a
kernel has returned, so a long one has to look for signals itself.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from scalable_hc.native.compiling import pass_on_python_error

_INT, _LONG = ir.IntType(32), ir.IntType(64)
_CLOCK_REALTIME = 0
_TICK_BITS = 27  # 2**27 nanoseconds are about an eighth of a second.


def on_threads[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Return `task(item)` for each item, in order."""
    if len(items) <= 1 or threads == 1:
        return [task(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(task, items))


@intrinsic
def stop_if_signalled(typing: Any) -> Any:
    """Run Python's signal handlers, and leave the kernel with whatever they raise.

    That takes the GIL, which a busy thread yields only after milliseconds, so it is done once a
    tick. Every other call just reads the clock, in some tens of nanoseconds.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.if_then(_is_new_tick(builder), likely=False):
            gil = _call(builder, "PyGILState_Ensure", _INT)
            status = _call(builder, "PyErr_CheckSignals", _INT)
            _call(builder, "PyGILState_Release", ir.VoidType(), gil)
            with builder.if_then(builder.icmp_signed("!=", status, _INT(0))):
                pass_on_python_error(context, builder)
        return context.get_dummy_value()

    return types.void(), lower


def _is_new_tick(builder: Any) -> Any:
    """Emit the test whether the clock has ticked since this line of the kernel last ran."""
    with builder.goto_entry_block():
        time = builder.alloca(ir.LiteralStructType([_LONG, _LONG]))
    _call(builder, "clock_gettime", _INT, _INT(_CLOCK_REALTIME), time)
    seconds, nanoseconds = (builder.extract_value(builder.load(time), field) for field in (0, 1))
    now = builder.add(builder.mul(seconds, _LONG(10**9)), nanoseconds)
    tick = builder.lshr(now, _LONG(_TICK_BITS))

    last_tick = ir.GlobalVariable(builder.module, _LONG, builder.module.get_unique_name("tick"))
    last_tick.linkage, last_tick.initializer = "internal", _LONG(0)
    is_new = builder.icmp_signed("!=", tick, builder.load(last_tick))
    with builder.if_then(is_new, likely=False):
        builder.store(tick, last_tick)
    return is_new


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of a C function of this process."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=signature), arguments)
