"""Runs Nightdesk as real processes and injects faults. A fault ends when its method returns, which is before a killed
process has restarted.
"""

import resource
import signal
import time
from contextlib import ExitStack

from tests.faults.services import PostgresService, RabbitMQService, RedisService
from tests.support.resource_usage import list_process_tree
from tests.support.server import ServerInstance, find_free_port, wait_until

SETUPS = ["embedded", "redis", "rabbitmq"]
FREEZE_SECONDS = 18  # Longer than a lease.


class FaultInjector(ExitStack):
    def __init__(self, setup, directory, rng, outage_seconds):
        super().__init__()
        self.setup = setup
        self.directory = directory
        self.rng = rng
        self.outage_seconds = outage_seconds
        self.options = {}
        self.processes = {}
        self._restart_count = 0

    def start(self):
        env = {"NIGHTDESK_ALLOWED_NETWORKS": "127.0.0.1/32"}
        if self.setup != "embedded":
            self.database = self.enter_context(PostgresService())
            self.broker = self.enter_context(RedisService() if self.setup == "redis" else RabbitMQService())
            env |= {"DATABASE_URL": self.database.url, "CELERY_BROKER_URL": self.broker.url}
        self.server = self.enter_context(ServerInstance(self.directory, cluster=False, **env))
        self.ports = [self.server.port] if self.setup == "embedded" else [self.server.port, find_free_port()]
        if self.setup == "embedded":
            self.options = {("web", 0): ["--port", str(self.server.port)]}
        else:
            self.options = {
                (role, index): ["--only", role, "--port", str(self.ports[index])]
                for role in ("web", "worker", "beat")
                for index in (0, 1)
            }
        self.processes = {name: self.server.spawn_process(*options) for name, options in self.options.items()}
        self._wait_for_web()
        return self

    @property
    def faults(self):
        if self.setup == "embedded":
            return [self.kill_web, self.fail_storage, self.freeze_worker]
        kill_faults = [self.kill_worker, self.kill_web, self.kill_beat]
        return [
            *kill_faults,
            self.flush_broker,
            self.restart_broker,
            self.restart_database,
            self.fail_storage,
            self.freeze_worker,
        ]

    @property
    def crashed_processes(self):
        return [name for name, process in self.processes.items() if process.poll() is not None]

    def wait_for_startup(self):
        """A process that loses its database during startup exits, and here no supervisor starts it again."""
        expected_count = len(self.processes) + self._restart_count
        wait_until(
            lambda: self.server.log.count("Ctrl-C stops it.") >= expected_count, "every process", 180, 0.5
        )

    def kill_web(self):
        self._kill_process("web")

    def kill_worker(self):
        self._kill_process("worker")

    def kill_beat(self):
        self._kill_process("beat")

    def freeze_worker(self):
        if self.setup == "embedded":
            process = list_process_tree(self.processes["web", 0])[1]
        else:
            process = self.processes[self._choose_process("worker")]
        process.send_signal(signal.SIGSTOP)
        time.sleep(FREEZE_SECONDS)
        process.send_signal(signal.SIGCONT)

    def flush_broker(self):
        self.broker.flush_queues()

    def restart_broker(self):
        self._restart_service(self.broker)

    def restart_database(self):
        self._restart_service(self.database)

    def fail_storage(self):
        for is_failing in (True, False):
            if self.setup == "embedded":
                # No write to any file succeeds, as on a full disk.
                limits = (0 if is_failing else resource.RLIM_INFINITY, resource.RLIM_INFINITY)
                for process in list_process_tree(self.processes["web", 0]):
                    process.rlimit(resource.RLIMIT_FSIZE, limits)
            else:
                self.database.set_read_only(is_failing)
            time.sleep(self.outage_seconds if is_failing else 0)

    def _choose_process(self, role):
        return self.rng.choice([name for name in self.processes if name[0] == role])

    def _kill_process(self, role):
        name = self._choose_process(role)
        self.processes[name].kill()
        self.processes[name].wait()
        self.server.processes.remove(self.processes[name])
        self.processes[name] = self.server.spawn_process(*self.options[name])
        self._restart_count += 1

    def _restart_service(self, service):
        service.stop_service()
        time.sleep(self.outage_seconds)
        service.start_service()

    def _wait_for_web(self):
        for port in self.ports:
            wait_until(
                lambda port=port: self.server.http.get(f"http://127.0.0.1:{port}/readyz").ok,
                "a web process",
                180,
                0.2,
            )
