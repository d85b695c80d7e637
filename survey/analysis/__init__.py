"""Compute estimates from noisy reports, with no dependency on the web, SQL or file layers.

Modules use `import scipy`, which loads its submodules lazily and so reduces CLI startup time.
"""
