"""Usage: event_grid_publisher.py ENDPOINT KEY NAMESPACE_TOPIC EVENT_AS_JSON
Publishes the event with Azure's SDK. The topic is empty for a custom one.
"""

import json
import sys

from azure.core.credentials import AzureKeyCredential
from azure.core.messaging import CloudEvent
from azure.eventgrid import EventGridPublisherClient

endpoint, key, topic, event = sys.argv[1:]
client = EventGridPublisherClient(
    endpoint, AzureKeyCredential(key), namespace_topic=topic or None
)
client.send([CloudEvent.from_dict(json.loads(event))])
