"""Counts and summary text for a planned or completed undo."""

from collections import Counter

from common.text import format_count
from runs.undo.reversals import RecordReversal

_ACTION_TEMPLATES = {
    "revert": ("put back the values of {}", "put back the values of {}"),
    "delete": ("delete {}", "deleted {}"),
    "restore": ("restore {}", "restored {}"),
}


class UndoReport:
    def __init__(self, reversals: list[RecordReversal]) -> None:
        self.reversals = reversals
        self.effective_reversals = [reversal for reversal in reversals if reversal.action != "leave"]
        self.skipped_fields = [
            (reversal, key, reason)
            for reversal in reversals
            for key, reason in sorted(reversal.skip_reasons.items())
        ]
        self.action_counts = Counter(reversal.action for reversal in self.effective_reversals)
        self.has_changes = bool(self.effective_reversals)

    def format_summary(self, *, done: bool) -> str:
        return format_undo_summary(self.action_counts, done=done)


def format_undo_summary(action_counts: Counter[str], *, done: bool) -> str:
    parts = [
        templates[done].format(format_count(action_counts[action], "records"))
        for action, templates in _ACTION_TEMPLATES.items()
        if action_counts[action]
    ]
    if not parts:
        return "Nothing was undone." if done else "There is nothing to undo."
    return f"{'The undo' if done else 'The undo will'} {', '.join(parts)}."
