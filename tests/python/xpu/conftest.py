import os

# PoCL would otherwise compile each kernel twice: for the cache on disk, and for its first launch.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
