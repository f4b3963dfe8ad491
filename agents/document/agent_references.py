"""The agents named in document data, which may come from an unvalidated draft."""

from typing import Any

from agents.document.unvalidated import walk_step_data


def rename_agent(document: dict[str, Any], old_slug: str, new_slug: str) -> bool:
    """Replace `old_slug` in call steps, AI tools and run triggers, in place. Return whether `document` changed."""
    steps = [step for _, step in walk_step_data(document["steps"])]
    tools = [tool for step in steps for tool in step.get("tools") or ()]
    references = [
        item
        for item in (*document["triggers"], *steps, *tools)
        if old_slug in (item.get("agent"), *(item.get("agents") or ()))
    ]
    for item in references:
        if item.get("agent") == old_slug:
            item["agent"] = new_slug
        else:
            item["agents"] = [new_slug if slug == old_slug else slug for slug in item["agents"]]
    return bool(references)
