"""ONNX Runtime's exceptions, which packages catch by name."""


class Fail(RuntimeError):
    """A model could not be loaded or run, for a cause that has no class of its own."""


class InvalidArgument(RuntimeError):
    """An input, or the name of an output, does not suit the model; or the model has no graph."""


class InvalidProtobuf(RuntimeError):
    """The model cannot be parsed."""


class NoSuchFile(RuntimeError):
    """The model's file does not exist."""


class NotImplemented(NotImplementedError):
    """A part of ONNX Runtime's interface that Fusee lacks."""


# Fusee raises none of these, but packages import them.
class EngineError(RuntimeError): ...


class EPFail(RuntimeError): ...


class InvalidGraph(RuntimeError): ...


class RuntimeException(RuntimeError): ...
