"""Rewrites a picture model to run faster on this CPU, behind the same inputs and outputs.

`onnx` is all there is for that format. For TFLite, a worker imports only `store`, `artifact` and `stages`. The rest
runs in a process of its own, once for each file:

    graph     a model as tensors and operators that can be edited
    signed    uint8 to int8
    simplify  exact replacements for operators that the runtime is slow at
    pruning   cuts off the end of a detector, so that it runs only where a score reaches the threshold
    rows      the same for YOLOv5
    trial     whether the result agrees with the original, and is faster
"""
