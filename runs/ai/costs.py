"""Budget reservations and usage totals for a run's model requests."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

from django.utils import timezone

from agents.compiled import get_compiled_agent
from crm.workspace.model_prices import calculate_maximum_cost, get_missing_price_error
from crm.workspace.models import ModelConnection
from runs.admission import budget
from runs.ai.client import send_model_request
from runs.ai.messages import ModelError, ModelRequest, ModelResponse
from runs.executor.errors import FailRun, TransientError
from runs.executor.step_context import StepContext
from runs.models import Run, RunReason

RESPONSE_ENTRY_TYPE = "model_answer"
RESERVATION_RETRY_DELAY = timedelta(seconds=2)
# Time to import the libraries and save the response, in addition to the request timeout.
GRACE_SECONDS = 60


@dataclass(frozen=True)
class ModelUsage:
    requests: int
    input_tokens: int
    output_tokens: int
    # None if the cost of any response is unknown.
    cost: Decimal | None
    seconds: float

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def sum_model_usage(responses: Iterable[ModelResponse]) -> ModelUsage:
    responses = list(responses)
    costs = [response.cost for response in responses if response.cost is not None]
    return ModelUsage(
        len(responses),
        sum(response.input_tokens for response in responses),
        sum(response.output_tokens for response in responses),
        sum(costs, Decimal(0)) if len(costs) == len(responses) else None,
        sum(response.milliseconds for response in responses) / 1000,
    )


def get_run_model_usage(run: Run) -> ModelUsage | None:
    if "ai" not in get_compiled_agent(run.version_id).analysis.step_types:
        return None
    outputs = run.journal.filter(type=RESPONSE_ENTRY_TYPE).values_list("output", flat=True)
    return sum_model_usage(ModelResponse(**output) for output in outputs if output)


def format_dollars(amount: Decimal | int) -> str:
    """Format `amount` with 2 decimal places, or up to 6 for amounts under $1."""
    integer_part, _, fraction = (
        f"{amount:,.{2 if amount >= 1 else 4 if amount * 100 >= 1 else 6}f}".partition(".")
    )
    return f"${integer_part}.{fraction.rstrip('0').ljust(2, '0')}"


def send_with_reservation(
    connection: ModelConnection,
    request: ModelRequest,
    *,
    max_output_tokens: int,
    max_cost: Decimal | None,
    limit: Decimal | None,
    timeout: float,
    now: datetime,
    agent_id: int | None = None,
    member_id: int | None = None,
    get_cost: Callable[[ModelResponse], Decimal | None] = lambda response: response.cost,
) -> ModelResponse:
    """Reserve `max_cost` for the agent or member, send `request`, and replace the reservation by the actual cost.

    Raises BudgetExceeded before sending. If `max_cost` is None, nothing is charged.
    """
    send_request = partial(
        send_model_request, connection, request, timeout=timeout, max_output_tokens=max_output_tokens
    )
    if max_cost is None:
        return send_request()
    expires_at = now + timedelta(seconds=timeout + GRACE_SECONDS)
    reservation = budget.reserve_budget(
        agent_id=agent_id, member_id=member_id, max_cost=max_cost, budget=limit, now=now, until=expires_at
    )
    cost = None
    try:
        response = send_request()
        cost = get_cost(response)
    except ModelError as error:
        cost = Decimal(0) if error.is_unbilled else None
        raise
    finally:
        budget.finalize_reservation(reservation, cost)
    return response


def request_within_budget(
    context: StepContext,
    connection: ModelConnection,
    request: ModelRequest,
    *,
    timeout: float,
    max_output_tokens: int,
) -> ModelResponse:
    agent = context.state.run.agent
    now = timezone.now()
    # Use the current version, not the run's: a budget change also applies to runs in progress.
    agent.refresh_from_db(fields=["version"])
    limit = get_compiled_agent(agent.version_id).document.budget
    maximum_cost = calculate_maximum_cost(connection, request.max_input_tokens, max_output_tokens)
    if maximum_cost is None and limit is not None:
        raise FailRun(get_missing_price_error(connection), reason=RunReason.BUDGET)
    try:
        return send_with_reservation(
            connection,
            request,
            max_output_tokens=max_output_tokens,
            agent_id=agent.pk,
            max_cost=maximum_cost,
            limit=limit,
            timeout=timeout,
            now=now,
        )
    except ModelError as error:
        if error.is_transient:
            raise TransientError(error.messages[0], retry_after=error.retry_after) from None
        raise
    except budget.BudgetExceeded as error:
        if error.is_temporary and context.can_suspend:
            raise context.build_suspension(now + RESERVATION_RETRY_DELAY) from None
        raise FailRun(
            f"The next request to the model could cost {format_dollars(maximum_cost or 0)}, "
            f"and {format_dollars(error.remaining)} "
            f"is left of this month's budget of {format_dollars(limit or 0)}.",
            reason=RunReason.BUDGET,
        ) from None
