"""ONNX Runtime's Python interface, served by Fusee. `fusee.replace_onnxruntime` gives it that package's name."""
