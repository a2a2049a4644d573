import importlib.util
import os

# XLA's CPU client then has two devices. Other platforms ignore this.
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")

# JAX has no wheel for some versions of Python.
if not importlib.util.find_spec("jax"):
    collect_ignore_glob = ["test_*.py"]
