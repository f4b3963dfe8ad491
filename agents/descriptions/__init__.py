"""English descriptions of agents, with a constant number of queries for many agents."""

from typing import Any

from agents.descriptions import limits, steps, triggers
from agents.descriptions.labels import LabelResolver
from agents.document import AgentDocument
from agents.document.steps import BaseStep, SwitchCase
from agents.document.triggers import AnyTrigger
from agents.placeholders.descriptions import describe_placeholders
from crm.rules.tree import Group, Rule
from crm.workspace.models import Member


class AgentDescriber(LabelResolver):
    """Caches labels, so create one instance per request."""

    def describe_triggers(self, document: AgentDocument, run_as: Member) -> list[str]:
        """One line for each trigger."""
        return [
            self.describe_trigger(trigger, run_as) + ("" if trigger.enabled else " (off)")
            for trigger in document.triggers
        ]

    def describe_trigger(self, trigger: AnyTrigger, run_as: Member) -> str:
        return triggers.describe_trigger(self, trigger, run_as)

    def describe_step(self, step: BaseStep, record_type: str | None) -> str:
        return steps.describe_step(self, step, record_type)

    def describe_case(self, case: SwitchCase, index: int) -> str:
        rules = describe_placeholders(self.describe_rules(case.conditions, None, ""))
        return f"Case {index + 1}: {rules or 'always'}"

    def build_outline(self, document: AgentDocument) -> list[dict[str, Any]]:
        """The steps as a tree of {"step", "text", "branches": [{"label", "steps"}]}."""
        types = {id(node.model): node.record_type.single_type_key for node in document.analyze_steps().nodes}

        def build_entry(step: BaseStep) -> dict[str, Any]:
            titles = {
                declared_field.key: declared_field.info.title for declared_field in step.get_declared_fields()
            }
            case_titles = {
                f"cases.{index}.steps": self.describe_case(case, index)
                for index, case in enumerate(getattr(step, "cases", ()))
            }
            branches = [
                {
                    "label": "" if key == "steps" else (titles | case_titles)[key],
                    "steps": list(map(build_entry, branch_steps)),
                }
                for key, branch_steps in step.iter_branches()
                if branch_steps or key in case_titles
            ]
            return {"step": step, "text": self.describe_step(step, types[id(step)]), "branches": branches}

        return list(map(build_entry, document.steps))

    def describe_limits(self, document: AgentDocument) -> list[str]:
        return limits.describe_limits(self, document)

    def describe_rule(self, rule: dict[str, Any], type_key: str | None = None) -> str:
        """Describe a rule of an explanation. It is not validated, because rendered placeholders may exceed a saved
        rule's limits.
        """
        unvalidated_rule = Rule.model_construct(**{key: rule[key] for key in ("field", "op", "value")})
        return self.describe_rules(Group.model_construct(rules=[unvalidated_rule]), type_key, "")
