"""Additional processes of a running installation, which execute a statement when the test says so."""

import subprocess
from contextlib import contextmanager


class PreparedProcess:
    def __init__(self, process):
        self.process = process

    def read_line(self):
        return self.process.stdout.readline().strip()

    def start_statement(self):
        """Return once the process is about to execute its statement."""
        self.process.stdin.write("\n")
        self.process.stdin.flush()
        assert self.read_line() == "started"


@contextmanager
def prepare_process(server, *, imports, statement):
    """Django is loaded beforehand, so that a slow start does not count against the timeouts under test."""
    code = f"{imports}\nprint('ready', flush=True)\ninput()\nprint('started', flush=True)\n{statement}"
    with subprocess.Popen(
        [*server.manage, "shell", "--no-imports", "--verbosity", "0", "--command", code],
        env=server.env,
        cwd=server.directory,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            prepared_process = PreparedProcess(process)
            assert prepared_process.read_line() == "ready"
            yield prepared_process
        finally:
            process.kill()
