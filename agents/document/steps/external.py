"""The HTTP, respond, call and code steps."""

from typing import Any, Literal, Self, get_args

from pydantic import StrictInt, field_validator, model_validator

from agents.document.fields import FieldKind, document_field
from agents.document.steps.base import BaseStep, build_int_or_placeholder_type
from agents.document.steps.pagination import Pagination
from agents.document.value_types import ValueType

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"]
Status: Any = build_int_or_placeholder_type(200, 599)


class HttpStep(BaseStep):
    label = "HTTP request"
    help = "Send data to another service, or fetch some from it."
    icon = "public"
    category = "Connect"
    has_external_effects = True
    is_long_running = True
    is_confidential = True

    type: Literal["http"]
    method: Method = document_field(
        FieldKind.CHOICE, "Method", default="GET", choices={method: method for method in get_args(Method)}
    )
    url: str = document_field(FieldKind.TEXT, "URL", min_length=1)
    credential: str | None = document_field(
        FieldKind.CREDENTIAL,
        "OAuth2 credential",
        "Its access token is sent in the Authorization header. Add one under Settings › Credentials.",
        default=None,
        blank="None",
    )
    headers: dict[str, Any] = document_field(
        FieldKind.HEADERS, "Headers", "Keep tokens under Secrets and insert them as placeholders.", default={}
    )
    json_body: Any = document_field(
        FieldKind.VALUES, "Data to send", "Sent as JSON.", default=None, alias="json"
    )
    form: dict[str, Any] | None = document_field(
        FieldKind.VALUES,
        "Or send it as a form",
        "A value may be a file, inserted as a placeholder. The form is then sent as multipart.",
        default=None,
        is_advanced=True,
    )
    body: str | None = document_field(
        FieldKind.LONG_TEXT,
        "Or send plain text or a file",
        "To send a file, insert its placeholder and nothing else.",
        default=None,
        is_advanced=True,
    )
    paginate: Pagination | None = document_field(
        FieldKind.NESTED_MODEL,
        "Fetch every page of a list",
        "The output's items then holds the items of all pages.",
        default=None,
    )
    timeout_seconds: StrictInt = document_field(
        FieldKind.NUMBER, "Seconds to wait for the answer", default=30, ge=1, le=300, is_advanced=True
    )

    @model_validator(mode="before")
    @classmethod
    def _set_default_method(cls, data: Any) -> Any:
        has_body = isinstance(data, dict) and any(
            data.get(key) is not None for key in ("json", "form", "body")
        )
        return {"method": "POST"} | data if has_body else data

    @field_validator("method", mode="before")
    @classmethod
    def _normalize_method(cls, method: Any) -> Any:
        return method.upper() if isinstance(method, str) else method

    @field_validator("url")
    @classmethod
    def _validate_url_scheme(cls, url: str) -> str:
        if not url.lower().startswith(("http://", "https://", "{")):
            raise ValueError("The URL must start with https:// or http://.")
        return url

    @model_validator(mode="after")
    def _validate_key_combination(self) -> Self:
        if sum(body is not None for body in (self.json_body, self.form, self.body)) > 1:
            raise ValueError("Send only one of JSON data (json), a form (form) and plain text (body).")
        if self.credential and "authorization" in map(str.lower, self.headers):
            raise ValueError("The credential sets the Authorization header. Remove one of the two.")
        is_json_allowed = self.form is None and self.body is None and self.method not in ("GET", "HEAD")
        if self.paginate and self.paginate.in_json and not is_json_allowed:
            raise ValueError("paginate.in_json needs a request that sends JSON data, such as a POST.")
        return self

    def get_output_type(self, record_type: ValueType) -> ValueType:
        page_keys = ("items", "page_count") if self.paginate else ()
        return dict.fromkeys(("status", "headers", "body", *page_keys))


class RespondStep(BaseStep):
    label = "Respond to the webhook"
    help = "Answer the service that is waiting on the webhook."
    icon = "reply"
    has_output = False
    category = "Connect"
    has_short_write = True

    type: Literal["respond"]
    status: Status = document_field(FieldKind.AMOUNT, "Status", default=200)
    body: Any = document_field(FieldKind.VALUES, "Answer", default=None)
    headers: dict[str, Any] = document_field(FieldKind.HEADERS, "Headers", default={}, is_advanced=True)


class CallStep(BaseStep):
    label = "Call an agent"
    help = "Run a callable agent, and use what it gives back."
    icon = "call_made"
    category = "Connect"
    starts_run = True
    # The called agent may have HTTP or code steps.
    is_confidential = True

    type: Literal["call"]
    agent: str = document_field(FieldKind.CALLABLE, "Agent", min_length=1)
    input: Any = document_field(FieldKind.VALUES, "Inputs", default={})
    record: str | StrictInt | None = document_field(
        FieldKind.RECORD, "Record to work on", default=None, blank="None"
    )
    wait: bool = document_field(
        FieldKind.SWITCH,
        "Wait for its result",
        "Otherwise this run goes on at once, and does not fail if that agent does.",
        default=True,
    )


class CodeStep(BaseStep):
    label = "Run code"
    help = "A few lines of Python, in a sandbox with no files and no network."
    icon = "code"
    category = "Logic"
    is_long_running = True
    reads_whole_input = True
    is_confidential = True

    type: Literal["code"]
    source: str = document_field(
        FieldKind.CODE,
        "Python",
        "It is given input, record and steps. The value of its last line is the step's output.",
        min_length=1,
        max_length=100_000,
    )
