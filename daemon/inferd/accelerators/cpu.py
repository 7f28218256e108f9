"""The CPU, through the runtime's default XNNPACK delegate."""

from inferd.accelerators.runtime import InterpreterAccelerator


class Cpu(InterpreterAccelerator):
    """To run a model another way, override `load`, and `InterpreterExecutor.new_interpreter` for what it gives."""

    on_host = True
