"""`python -m paddle2onnx`"""

import sys

from paddle2onnx.command import main

sys.exit(main())
