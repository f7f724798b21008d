"""What pyproject.toml cannot say: build the selector with cffi into one abi3 wheel."""

from setuptools import setup

setup(
    cffi_modules=["csrc/build.py:ffi"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
