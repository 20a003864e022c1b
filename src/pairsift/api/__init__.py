"""The Python API. Import its names from `pairsift` itself."""

import logging

# librdkafka warns about retries that it handles. Without a handler, Python would print those in a program that has not
# set up logging. A program that has done so still gets them.
logging.getLogger("librdkafka").addHandler(logging.NullHandler())
