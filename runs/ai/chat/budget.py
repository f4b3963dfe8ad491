"""A member's monthly budget for the chat."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.core.exceptions import ValidationError

from crm.workspace.model_prices import MILLION, calculate_maximum_cost
from crm.workspace.models import Member, ModelConnection
from runs.admission import budget
from runs.ai.costs import format_dollars, send_with_reservation
from runs.ai.messages import ModelRequest, ModelResponse

# US dollars per million tokens, for a model whose price is unknown. Every member has a budget by default, so
# refusing such a model would disable the chat, and not counting it would disable the budget.
ASSUMED_INPUT_PRICE = Decimal(5)
ASSUMED_OUTPUT_PRICE = Decimal(25)


@dataclass(frozen=True)
class ChatBudget:
    member: Member
    spent: Decimal

    @property
    def left(self) -> Decimal | None:
        limit = self.member.monthly_chat_budget
        return None if limit is None else max(Decimal(0), limit - self.spent)


def get_chat_budget(*, member: Member, now: datetime) -> ChatBudget:
    return ChatBudget(member, budget.get_chat_spending([member.pk], now).get(member.pk, Decimal(0)))


def list_chat_budgets(*, viewer: Member, now: datetime) -> list[ChatBudget]:
    """Return the budget of `viewer` and, for an admin, those of all members with chat costs this month."""
    members = Member.objects.order_by("username") if viewer.is_admin else [viewer]
    spending = budget.get_chat_spending([member.pk for member in members], now)
    budgets = [ChatBudget(member, spending.get(member.pk, Decimal(0))) for member in members]
    return [item for item in budgets if item.spent or item.member == viewer]


def request_within_chat_budget(
    *, member: Member, connection: ModelConnection, request: ModelRequest, timeout: float, now: datetime
) -> ModelResponse:
    """Raises ValidationError before sending `request` if its maximum cost exceeds the remaining budget of `member`."""
    member.refresh_from_db(fields=["monthly_chat_budget"])
    limit = member.monthly_chat_budget
    maximum_cost = calculate_maximum_cost(connection, request.max_input_tokens, connection.max_output_tokens)
    remedy = "An admin can raise it on the Members page."
    if maximum_cost is None:
        maximum_cost = _calculate_assumed_cost(request.max_input_tokens, connection.max_output_tokens)
        remedy += (
            f" The price of “{connection.model}” is assumed until an admin enters it (0 for a free model)."
        )
    try:
        return send_with_reservation(
            connection,
            request,
            max_output_tokens=connection.max_output_tokens,
            member_id=member.pk,
            max_cost=maximum_cost,
            limit=limit,
            timeout=timeout,
            now=now,
            get_cost=_get_response_cost,
        )
    except budget.BudgetExceeded as error:
        if error.is_temporary:
            raise ValidationError(
                "Requests in your other chats have reserved the rest of your monthly chat budget. "
                "Send the message again when they have finished."
            ) from None
        raise ValidationError(
            f"The next request to the model could cost {format_dollars(maximum_cost)}, "
            f"and {format_dollars(error.remaining)} "
            f"is left of your monthly chat budget of {format_dollars(limit or 0)}. {remedy}"
        ) from None


def _get_response_cost(response: ModelResponse) -> Decimal | None:
    if response.cost is None and response.input_tokens:
        return _calculate_assumed_cost(response.input_tokens, response.output_tokens)
    return response.cost


def _calculate_assumed_cost(input_tokens: int, output_tokens: int) -> Decimal:
    return (input_tokens * ASSUMED_INPUT_PRICE + output_tokens * ASSUMED_OUTPUT_PRICE) / MILLION
