"""What the Python targets share. A target subclasses `module.PythonModule` and `function.PythonFunction`."""
