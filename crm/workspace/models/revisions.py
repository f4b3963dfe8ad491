from django.db import models


class Revision(models.Model):
    """The current version of one cached subject. See `common.db.versioned_cache`."""

    subject = models.CharField(max_length=40, primary_key=True)
    token = models.CharField(max_length=32)
