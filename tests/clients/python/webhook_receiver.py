"""Usage: webhook_receiver.py SIGNING_KEY HEADERS_AS_JSON BODY
Verifies a request's signature, and prints each CloudEvent in it as JSON.
"""

import json
import sys

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from standardwebhooks import Webhook

headers: dict[str, str] = json.loads(sys.argv[2])
body = sys.argv[3].encode()
Webhook(sys.argv[1]).verify(body, headers)

messages = [HTTPMessage(headers, body)]
# The SDK reads one event at a time, and a batch is an array of structured ones.
if headers["content-type"].startswith("application/cloudevents-batch+json"):
    single = {"content-type": "application/cloudevents+json"}
    messages = [HTTPMessage(single, json.dumps(e).encode()) for e in json.loads(body)]

for message in messages:
    event = from_http_event(message)
    attributes = {name: str(value) for name, value in event.get_attributes().items()}
    print(json.dumps({**attributes, "data": event.get_data()}))
