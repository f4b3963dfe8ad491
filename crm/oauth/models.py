from django.db import models
from django.urls import reverse

from common.db.encrypted_fields import EncryptedTextField
from common.db.fields import JsonTextField
from common.http.hosts import is_url_allowed
from crm.workspace.models import AccessListModel, Member

ENCRYPTED_FIELDS = ("client_secret", "refresh_token", "access_token")


class Grant(models.TextChoices):
    AUTHORIZATION_CODE = "authorization_code", "Sign in to an account (authorization code)"
    CLIENT_CREDENTIALS = "client_credentials", "Server to server (client credentials)"


class ClientAuthentication(models.TextChoices):
    BASIC = "client_secret_basic", "In the Authorization header"
    POST = "client_secret_post", "In the request body"


class CredentialStatus(models.TextChoices):
    NOT_CONNECTED = "not_connected"
    CONNECTED = "connected"
    REVOKED = "revoked"


class Credential(AccessListModel):
    """An OAuth2 client and its tokens. Its creator is its owner."""

    name = models.CharField(max_length=100, unique=True)
    grant = models.CharField(max_length=30, choices=Grant, default=Grant.AUTHORIZATION_CODE)
    authorization_url = models.CharField("authorization URL", max_length=2000, blank=True)
    token_url = models.CharField("token URL", max_length=2000)
    client_id = models.CharField("client ID", max_length=500)
    # Empty for a public client.
    client_secret = EncryptedTextField(max_length=2000, blank=True)
    client_authentication = models.CharField(
        "send the client secret",
        max_length=30,
        choices=ClientAuthentication,
        default=ClientAuthentication.BASIC,
    )
    scopes = JsonTextField(default=list, blank=True)
    # In the format of `Secret.hosts`.
    hosts = JsonTextField(default=list, blank=True)

    status = models.CharField(max_length=20, choices=CredentialStatus, default=CredentialStatus.NOT_CONNECTED)
    # Why the status is REVOKED.
    error = models.TextField(blank=True)
    connected_by = models.ForeignKey(Member, models.SET_NULL, null=True, blank=True, related_name="+")
    refresh_token = EncryptedTextField(max_length=20_000, blank=True)
    access_token = EncryptedTextField(blank=True)
    # Shortly before `access_token` expires. Null if the server gave no lifetime.
    refresh_at = models.DateTimeField(null=True, blank=True)
    # Held during a refresh. Clearing it discards the result of that refresh.
    lease = models.CharField(max_length=32, blank=True)
    leased_until = models.DateTimeField(null=True, blank=True)

    save_lock_names = ("credentials",)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("admin:oauth_credential_change", args=[self.pk])

    def allows_url(self, url: str) -> bool:
        return is_url_allowed(url, self.hosts)

    def is_editable_by(self, member: Member) -> bool:
        return member.is_admin or (member.can_build and member.pk == self.made_by_id)
