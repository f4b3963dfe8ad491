"""The teams named in document data, which may come from an unvalidated draft."""

from typing import Any

from agents.document.unvalidated import walk_step_data


def rename_team(document: dict[str, Any], old_key: str, new_key: str) -> bool:
    """Replace `old_key` in assign steps and recipients, in place. Return whether `document` changed."""
    references = [
        item
        for _, step in walk_step_data(document["steps"])
        for item in (step, *(step.get("to") or ()), *(step.get("approvers") or ()))
        if isinstance(item, dict) and item.get("team") == old_key
    ]
    for item in references:
        item["team"] = new_key
    return bool(references)
