"""The agent templates. Each YAML file here is one; docs/development/extending.md describes its keys."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from agents.document.triggers import TRIGGER_KINDS


@dataclass(frozen=True)
class TemplateParameter:
    """A value that the setup page asks for. The template's document reads it as `$NAME`."""

    # A key of `agents.agent_templates.fields.FIELD_BUILDERS`.
    kind: str
    label: str
    help: str = ""
    default: Any = None
    minimum: int = 1
    maximum: int = 365
    # For `choice`: the labels and, where a choice is not inserted itself, the document fragments.
    choices: dict[str, str] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    # For `webhook`: the settings of the one that is created if none is chosen.
    new_values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AgentTemplate:
    key: str
    icon: str
    # Without `parameters` it may be incomplete, and is finished in the agent form.
    document: dict[str, Any]
    # What to do next.
    hint: str
    summary: list[str] = field(default_factory=list)
    parameters: dict[str, TemplateParameter] = field(default_factory=dict)
    # Whether it sends through `EMAIL_URL`.
    uses_default_sender: bool = False
    # The key of the template that the gallery shows instead. The API still lists this one.
    superseded_by: str | None = None

    @property
    def kind(self) -> str:
        return TRIGGER_KINDS[self.document["triggers"][0]["kind"]].label


@cache
def load_agent_templates(*, with_email: bool = False) -> dict[str, AgentTemplate]:
    """The result is cached: callers must not mutate the documents."""
    files = sorted(Path(__file__).parent.glob("*.yaml"))
    return {file.stem: _load_template(file, with_email) for file in files}


def _load_template(file: Path, with_email: bool) -> AgentTemplate:
    """A file's `with_email` key holds overrides for installations that can send email."""
    data = yaml.safe_load(file.read_bytes())
    if (variant := data.pop("with_email", None)) and with_email:
        data |= variant | {"document": data["document"] | variant["document"]}
    parameters = {name: TemplateParameter(**options) for name, options in data.pop("parameters", {}).items()}
    return AgentTemplate(file.stem, parameters=parameters, **data)
