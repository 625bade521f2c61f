"""One Celery task for each job, retried after Retry-After or else with exponential backoff."""

import os
import random

import requests
from celery import Celery

app = Celery(broker=os.environ.get("BROKER_URL"), fixups=[])
app.conf.update(task_ignore_result=True)
session = requests.Session()
session.trust_env = False
session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=100))


@app.task(name="deliver", bind=True, max_retries=None, autoretry_for=[requests.ConnectionError])
def deliver(task, url):
    response = session.post(url, data="x" * 1000, timeout=60)
    if response.status_code == 429:
        backoff_s = random.uniform(0, min(2**task.request.retries, 8))
        raise task.retry(countdown=float(response.headers.get("retry-after", backoff_s)))
