"""The plain build: a DRF view that calls `requests`, and one Celery task for each job.

It has no keys, gate or encryption, and no middleware, so that it is as fast as its kind can be.
"""

import os

import django
import requests
from celery import Celery
from django.conf import settings
from psycopg.conninfo import conninfo_to_dict

database = conninfo_to_dict(os.environ["DATABASE_URL"])
settings.configure(
    SECRET_KEY="benchmark",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": database.pop("dbname"),
            "OPTIONS": database,
            "CONN_MAX_AGE": None,
        }
    },
    REST_FRAMEWORK={"DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None},
)
django.setup()

from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.db import models  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.urls import path  # noqa: E402
from rest_framework.decorators import api_view  # noqa: E402
from rest_framework.response import Response  # noqa: E402

celery = Celery(broker=os.environ["BROKER_URL"], fixups=[])
celery.conf.update(task_ignore_result=True, task_acks_late=True, worker_prefetch_multiplier=64)
session = requests.Session()
session.trust_env = False


class Job(models.Model):
    body = models.BinaryField()
    reply = models.BinaryField(null=True)

    class Meta:
        app_label = "plain"

    def __str__(self):
        return f"job {self.pk}"


def post(body):
    return session.post(os.environ["UPSTREAM_URL"], data=body, timeout=60)


@celery.task(name="deliver")
def deliver(job_id):
    job = Job.objects.get(pk=job_id)
    job.reply = post(bytes(job.body)).content
    job.save(update_fields=["reply"])


@api_view(["POST"])
def call(request):
    reply = post(request.body)
    return HttpResponse(reply.content, status=reply.status_code)


@api_view(["POST"])
def submit(request):
    job = Job.objects.create(body=request.body)
    deliver.delay(job.pk)
    return Response({"job_id": job.pk}, status=202)


urlpatterns = [path("call", call), path("submit", submit)]
application = get_wsgi_application()
