"""The review stage's backtest of the current draft."""

from agents.admin.wizard import inputs
from agents.admin.wizard.components import Button, Container, FormComponent, TemplateFragment, build_choices
from agents.admin.wizard.context import WizardContext
from agents.services import drafts
from runs.admin.backtest import PERIODS, build_report_context
from runs.backtest.report import DEFAULT_DAYS, run_backtest


def build_backtest_card(wizard: WizardContext) -> FormComponent:
    state = wizard.ui_state.get_child("backtest")
    draft = wizard.draft
    days = state.get_child("days").value or DEFAULT_DAYS

    @wizard.report_errors("backtest")
    def start_backtest() -> None:
        document = drafts.finalize_document(draft.document)
        report = run_backtest(
            document=document, agent=draft.agent, member=wizard.member, days=days, now=wizard.now
        )
        wizard.response_state["backtest"] = build_report_context(report)

    children = [
        inputs.build_action_select(
            "backtest:days",
            "Over the last",
            days,
            build_choices(PERIODS),
            lambda day_count: state.set_value({"days": day_count}),
        ),
        Container("row", [Button("backtest:run", "Backtest", start_backtest, "history", style="")]),
        TemplateFragment("backtest_result", wizard.response_state["backtest"])
        if "backtest" in wizard.response_state
        else None,
    ]
    help = "How often it would have run on past changes, deliveries and scheduled times. Nothing is saved."
    return Container("card", children, "Try it on the past", help, path="backtest", name="backtest")
