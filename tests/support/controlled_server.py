"""A real installation whose wall clock and outbound loopback ports a test controls.

Run as a script, this module wraps `manage.py`: `controlled_server.py CONTROL_FILE MANAGE_PY COMMAND...`.
"""

import json
import os
import runpy
import socket
import sys
import threading
import time
from pathlib import Path

import time_machine

ROOT = Path(__file__).parents[2]
POLL_INTERVAL_SECONDS = 0.05


class ProcessControl:
    """Pass `command` to `ServerInstance`. Each of its processes then follows this clock and `port_map`.

    `port_map` redirects connections from a port that stored data names to the port of a running test service.
    """

    def __init__(self, directory, *, start_time, port_map=None, source_directory=ROOT):
        self.path = Path(directory) / "control.json"
        self.state = {"offset": start_time.timestamp() - time.time(), "port_map": port_map or {}}
        self.command = [sys.executable, "-P", __file__, str(self.path), str(source_directory / "manage.py")]
        self.shift_clock(seconds=0)

    def shift_clock(self, *, seconds):
        self.state["offset"] += seconds
        temporary_path = self.path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps(self.state))
        temporary_path.replace(self.path)


def follow_clock(control_path):
    applied_offset = json.loads(control_path.read_text())["offset"]
    traveller = time_machine.travel(time.time() + applied_offset, tick=True).start()

    def poll_offset():
        nonlocal applied_offset
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            current_offset = json.loads(control_path.read_text())["offset"]
            if current_offset != applied_offset:
                traveller.shift(current_offset - applied_offset)
                applied_offset = current_offset

    def start_polling():
        threading.Thread(target=poll_offset, daemon=True).start()

    start_polling()
    # `serve` forks its worker process, and a fork copies only the calling thread.
    os.register_at_fork(after_in_child=start_polling)


def redirect_ports(port_map):
    original_connect = socket.socket.connect

    def connect(self, address):
        if self.family == socket.AF_INET:
            address = (address[0], port_map.get(str(address[1]), address[1]))
        return original_connect(self, address)

    socket.socket.connect = connect


def main():
    control_path = Path(sys.argv[1])
    follow_clock(control_path)
    redirect_ports(json.loads(control_path.read_text())["port_map"])
    sys.argv = sys.argv[2:]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
