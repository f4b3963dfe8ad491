"""The webhook panel: choosing a webhook, or making one without leaving the form."""

from typing import Any, cast

from agents.admin.wizard import inputs
from agents.admin.wizard.bindings import Binding
from agents.admin.wizard.components import Button, Choice, Container, FormComponent, TemplateFragment
from agents.admin.wizard.context import FormSection
from webhooks.admin.forms import WebhookForm
from webhooks.models import Webhook
from webhooks.services.webhooks import create_webhook


def build_webhook_panel(trigger: FormSection) -> FormComponent:
    wizard = trigger.wizard
    bound_field = trigger["webhook"]
    usable_webhooks = {
        candidate.slug: candidate
        for candidate in Webhook.objects.exclude_internal().usable_by(wizard.member).order_by("name")
    }
    options = [Choice(slug, webhook.name) for slug, webhook in usable_webhooks.items()]
    webhook_select = bound_field.build_select(options, blank="A new webhook", changes_layout=True)
    components: list[FormComponent | None] = [
        webhook_select if options or bound_field.binding.value else None
    ]
    if webhook := usable_webhooks.get(bound_field.binding.value):
        context = {"webhook": webhook, "secret": wizard.response_state.get(f"secret {webhook.pk}")}
        context["latest_delivery"] = (
            webhook.deliveries.order_by("-received_at").only("received_at", "webhook").first()
        )
        refresh_button = Button(
            f"{bound_field.binding.name}:again", "Check for deliveries", lambda: None, "refresh"
        )
        components += [TemplateFragment("webhook", context), Container("row", [refresh_button])]
    elif not bound_field.binding.value:
        components += _build_new_webhook_controls(trigger)
    return Container(
        "stack", components, path=bound_field.binding.path, name=f"{bound_field.binding.name}:panel"
    )


def _build_new_webhook_controls(trigger: FormSection) -> list[FormComponent]:
    wizard = trigger.wizard
    slug = trigger["webhook"].binding
    form = WebhookForm()
    defaults = {key: form[key].initial for key in ("description", "auth", "rate_limit", "wait_for_response")}
    state = wizard.ui_state.get_child("webhooks").get_child(trigger.binding.value["id"])

    def bind_field(key: str) -> tuple[Binding, str]:
        return state.get_child(key, defaults[key]), str(form[key].label)

    def list_field_choices(key: str) -> list[Choice]:
        return [Choice(*pair) for pair in cast(Any, form.fields[key]).choices]

    @wizard.report_errors(slug.path)
    def generate_webhook() -> None:
        name = (wizard.draft.document.get("name") or "").strip()[:200] or "Webhook"
        webhook = create_webhook(values={"name": name} | (state.value or {}), member=wizard.member)
        slug.set_value(webhook.slug)
        wizard.response_state[f"secret {webhook.pk}"] = "" if webhook.awaits_secret else webhook.secret

    return [
        Container(
            "row",
            [
                inputs.build_select(*bind_field("auth"), list_field_choices("auth")),
                inputs.build_select(*bind_field("rate_limit"), list_field_choices("rate_limit")),
            ],
        ),
        inputs.build_text_input(*bind_field("description"), blank="Which service calls it (optional)"),
        inputs.build_switch(*bind_field("wait_for_response"), help=form["wait_for_response"].help_text),
        Container(
            "row",
            [
                Button(
                    f"{slug.name}:generate",
                    "Generate Webhook URL",
                    generate_webhook,
                    "link",
                    style="nd-primary",
                )
            ],
        ),
    ]
