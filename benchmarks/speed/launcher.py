"""`python launcher.py REPORT COMMAND...` writes the command's seconds and peak memory to REPORT.

A child process inherits its parent's peak memory, so the parent must be a minimal process.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    report_path, *command = sys.argv[1:]
    start_time = time.perf_counter()
    status = subprocess.call(command)
    seconds = time.perf_counter() - start_time
    with open(report_path, "w") as file:
        print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024e-6, file=file)
    sys.exit(status)
