"""A Celery app whose broker is eventd. As a program, `send` queues tasks; `check` awaits them."""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

from celery import Celery

SQUARES = 50
KEYS = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
RESULTS = Path("results").resolve()
RESULTS.mkdir(exist_ok=True)

app = Celery(
    "celery_tasks",
    broker=f"sqs://{KEYS}@{urlsplit(os.environ['AWS_ENDPOINT_URL']).netloc}",
    backend=RESULTS.as_uri(),
)
app.conf.task_acks_late = True
app.conf.broker_transport_options = {"region": "us-east-1", "polling_interval": 0.1}


@app.task(name="square")
def square(number):
    return number * number


@app.task(name="third_try", bind=True)
def third_try(task, text):
    if task.request.retries < 2:
        raise task.retry(countdown=0.2)
    return [text, task.request.retries]


def send():
    for number in range(SQUARES):
        square.apply_async([number], task_id=f"square-{number}")
    third_try.apply_async(["żółć 🐘"], task_id="third-try")


def check():
    def result(task_id):
        return app.AsyncResult(task_id).get(timeout=60, interval=0.05)

    squares = [result(f"square-{number}") for number in range(SQUARES)]
    assert squares == [number * number for number in range(SQUARES)], squares
    assert result("third-try") == ["żółć 🐘", 2]
    assert result(square.delay(-3).id) == 9  # By now the worker is in a long poll.


if __name__ == "__main__":
    {"send": send, "check": check}[sys.argv[1]]()
