"""The form that asks for a file's encoding."""

from typing import Any

from django import forms

from crm.imports.encodings import get_encoding_choices
from crm.imports.models import Import


class EncodingForm(forms.Form):
    def __init__(self, job: Import, data: Any, failed_encoding: str) -> None:
        super().__init__(data, initial={"encoding": job.options.get("encoding")})
        self.fields["encoding"] = forms.ChoiceField(
            label="In which encoding is the preview correct?",
            choices=get_encoding_choices(job.path, failed_encoding).items(),
            widget=forms.RadioSelect,
            help_text="If none is, save the file as “CSV UTF-8” or as XLSX and upload it again.",
        )
