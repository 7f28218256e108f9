"""Rewrites a picture or sound model to run faster on this CPU, behind the same inputs and outputs.

A worker imports only `store`, `artifact`, `canvases`, `stages` and `respelling`. The rest runs in a process of its own,
once for each file:

    graph           a model as tensors and operators that can be edited, which `tflite` and `onnx` read and write
    signed          TFLite's uint8 to int8
    simplify        exact replacements for operators that LiteRT is slow at
    narrow          widens convolutions of few channels
    spectra         a sound model's Fourier transform to products of matrices
    dynamic         ONNX's dynamically quantised convolutions to float ones
    channels        cuts a float ONNX convolution's weights, in place of its maps
    post_process    cuts off an SSD's end, so that it runs only where a score reaches the threshold
    maps            the same for detectors that end in a map for each stride
    resizing        gives a graph inputs of another size
    shared_weights  one copy of a float ONNX model's weights for every worker
    trial           whether the result agrees with the original, and is faster
"""
