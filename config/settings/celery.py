"""Celery. Messages only wake workers; the database holds the work."""

from config.settings.environment import env

CELERY_BROKER_URL = env.str("CELERY_BROKER_URL", "") or "memory://"
NIGHTDESK_EMBEDDED = CELERY_BROKER_URL.startswith("memory:")

CELERY_IMPORTS = [
    "runs.tasks",
    "runs.mail.tasks",
    "crm.tasks",
    "crm.connectors.tasks",
    "crm.imports.tasks",
    "crm.jobs.tasks",
    "crm.workspace.tasks",
]
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_DEFAULT_QUEUE = "background"
CELERY_TASK_ROUTES = {
    "runs.tick": {"queue": "clock"},
    "runs.clock_pulse": {"queue": "clock"},
    "runs.worker_pulse": {"queue": "quick"},
    "runs.route": {"queue": "route"},
    "runs.sweep": {"queue": "sweep"},
    "runs.work_quick": {"queue": "quick"},
    "runs.work_slow": {"queue": "slow"},
    "connectors.sync": {"queue": "sync"},
}
# Outside its event loop Celery acknowledges late, so any prefetch limit would stall a worker.
CELERY_WORKER_PREFETCH_MULTIPLIER = 0
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_BROKER_HEARTBEAT = 0
# Message loss is harmless, so Redis need not store messages until they are acknowledged.
CELERY_BROKER_TRANSPORT_OPTIONS = {"ack_emulation": False}
# After these retries beat exits and is restarted, which bounds its backoff. Workers use FastReconnectConsumer.
CELERY_BROKER_CONNECTION_MAX_RETRIES = 2

CELERY_BEAT_SCHEDULER = "config.server.beat_scheduler:ClockStepScheduler"
CELERY_RESULT_EXPIRES = None
CELERY_BEAT_SCHEDULE = {
    "tick": {"task": "runs.tick", "schedule": 1, "options": {"expire_seconds": 60}},
    "clock pulse": {"task": "runs.clock_pulse", "schedule": 15, "options": {"expire_seconds": 60}},
    "worker pulse": {"task": "runs.worker_pulse", "schedule": 15, "options": {"expire_seconds": 60}},
    "retention": {"task": "runs.purge", "schedule": 3600, "options": {"expire_seconds": 3600}},
    "mail": {"task": "mail.poll", "schedule": 5, "options": {"expire_seconds": 60}},
    "imports": {"task": "imports.work", "schedule": 5, "options": {"expire_seconds": 60}},
    "jobs": {"task": "jobs.work", "schedule": 5, "options": {"expire_seconds": 60}},
    "roll-ups": {"task": "rollups.backfill", "schedule": 60, "options": {"expire_seconds": 60}},
    "member emails": {"task": "workspace.send_emails", "schedule": 3, "options": {"expire_seconds": 60}},
    "old jobs": {"task": "jobs.purge", "schedule": 3600, "options": {"expire_seconds": 3600}},
    "old imports": {"task": "imports.forget_old", "schedule": 3600, "options": {"expire_seconds": 3600}},
}
