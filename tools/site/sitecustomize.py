"""Does for the checkout what `demitasse.pth` does for an installation.

Python imports this at start-up if its folder is on PYTHONPATH, and so do the processes it starts.
"""

import demitasse  # noqa: F401
