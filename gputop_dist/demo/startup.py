"""One rank waits for a file before it joins, and the file never comes."""

import os
import time

import toy

if int(os.environ["RANK"]) == 1:
    while not os.path.exists("/nonexistent/dataset.ready"):
        time.sleep(0.2)
toy.start()
