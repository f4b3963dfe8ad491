from collections.abc import Callable
from typing import Any

from celery import Celery


class EmbeddableCelery(Celery):
    # Set by a server without a broker. It receives only the name of each task, as no task takes arguments.
    task_sender: Callable[[str], None] | None = None

    def send_task(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self.task_sender(name) if self.task_sender else super().send_task(name, *args, **kwargs)


def create_celery_app() -> EmbeddableCelery:
    # Celery's Django fix-up closes the whole connection pool after every task; see common.celery_task instead.
    celery_app = EmbeddableCelery(
        "nightdesk", fixups=[], task_cls="common.celery_task:DatabaseTask", set_as_current=False
    )
    celery_app.config_from_object("django.conf:settings", namespace="CELERY")
    return celery_app


app = create_celery_app()
app.set_default()
