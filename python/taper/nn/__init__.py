"""Neural networks."""

from . import functional as functional
from . import init as init
from . import parallel as parallel
from .modules import *  # noqa: F403
from .parameter import Buffer as Buffer
from .parameter import Parameter as Parameter
from .parameter import UninitializedBuffer as UninitializedBuffer
from .parameter import UninitializedParameter as UninitializedParameter

# The import of the layers brought `modules.utils` along, under the name that this one needs.
del globals()["utils"]
from . import utils as utils  # noqa: E402
