"""Moto's SQS server, behind a layer that is as strict as SQS where moto is kinder. Run it with a host and a port."""

import json
import re
import secrets
import select
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from operator import attrgetter

from moto.moto_server.werkzeug_app import create_backend_app
from moto.sqs import models

MEBIBYTE = 1024 * 1024
FORBIDDEN = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass
class Quirks:
    is_down: bool = False
    failures: int = 0  # So many of the next batch entries fail, through no fault of the sender.
    poison: str | None = None  # An entry whose body holds this always fails.
    duplicates: int = 0  # So many of the next messages are stored twice.
    serves_the_departed: bool = False  # A long poll takes messages after its client has hung up.
    new_queue_delay: float = 0  # A new queue is missing for this many seconds. With 0, every queue looks old.
    valid_key: str | None = None  # If set, every other access key has expired.
    longest_visibility: int = 12 * 3600  # Counted from the receipt.


class Refusal(Exception):
    def __init__(self, code, is_senders_fault=True):
        self.code, self.is_senders_fault = code, is_senders_fault


class Strict:
    def __init__(self):
        self.quirks = Quirks()
        self.calls = Counter()
        self.changed = threading.Condition()  # Moto is not safe for threads.
        self._moto = create_backend_app("sqs").test_client(use_cookies=False)
        self._created_at = {}  # By queue.
        self._messages = {}  # The message id of each receipt handle.
        self._receipts = {}  # Each message's latest handle, when it was received and until when it is hidden.
        self._changes_at = defaultdict(set)  # By queue, the times at which a message may appear.

    def answer(self, action, request, headers, has_hung_up):
        def moto(request=request, action=action):
            target = {"X-Amz-Target": f"AmazonSQS.{action}"}
            reply = self._moto.post("/", data=json.dumps(request), headers=headers | target)
            return reply.status_code, json.loads(reply.data or "{}")

        self.calls[action] += 1
        if self.quirks.valid_key and f"Credential={self.quirks.valid_key}/" not in headers["Authorization"]:
            return 403, {"__type": "com.amazon.coral.service#ExpiredTokenException"}
        name = request.get("QueueName") or request.get("QueueUrl", "").rpartition("/")[2]
        if action == "CreateQueue":
            self._created_at.setdefault(name, time.time())
        elif action.endswith("Batch") and time.time() < self._created_at.get(name, 0) + self.quirks.new_queue_delay:
            return 400, {"__type": "com.amazonaws.sqs#QueueDoesNotExist"}
        if action == "GetQueueAttributes" and not self.quirks.new_queue_delay:
            status, reply = moto()
            reply.get("Attributes", {})["CreatedTimestamp"] = "0"
            return status, reply
        if action == "ReceiveMessage":
            return self._receive(request, moto, has_hung_up)
        if action.endswith("Batch"):
            return self._batch(action, request, moto)
        return moto()

    def _receive(self, request, moto, has_hung_up):
        deadline = time.time() + request.get("WaitTimeSeconds", 0)
        times = self._changes_at[request["QueueUrl"].rpartition("/")[2]]
        while not (self.quirks.is_down or (has_hung_up() and not self.quirks.serves_the_departed)):
            began = time.time()
            status, reply = moto(request | {"WaitTimeSeconds": 0})
            for message in reply.get("Messages", ()):
                self._messages[message["ReceiptHandle"]] = message["MessageId"]
                until = time.time() + request["VisibilityTimeout"]
                self._receipts[message["MessageId"]] = [message["ReceiptHandle"], began, until]
                times.add(until)
            if status != 200 or reply.get("Messages") or time.time() >= deadline:
                return status, reply
            times -= {moment for moment in times if moment < began - 0.005}
            while (soonest := min([deadline, *times]) + 0.005) > time.time() and not self.quirks.is_down:
                self.changed.wait(soonest - time.time())
        return None

    def _batch(self, action, request, moto):
        entries, failed, ignored = request["Entries"], [], []
        if not 0 < len(entries) <= 10:
            return 400, {"__type": "com.amazonaws.sqs#TooManyEntriesInBatchRequest"}
        if sum(len(entry.get("MessageBody", "").encode(errors="replace")) for entry in entries) > MEBIBYTE:
            return 400, {"__type": "com.amazonaws.sqs#BatchRequestTooLong"}
        passed = []
        for entry in entries:
            try:
                if self.quirks.failures:
                    self.quirks.failures -= 1
                    raise Refusal("InternalError", is_senders_fault=False)
                (passed if getattr(self, action)(entry) else ignored).append(entry)
            except Refusal as refusal:
                failed.append({"Id": entry["Id"], "Code": refusal.code, "SenderFault": refusal.is_senders_fault})
        status, reply = moto(request | {"Entries": passed}) if passed else (200, {})
        if action == "SendMessageBatch" and (twice := passed[: self.quirks.duplicates]):
            self.quirks.duplicates -= len(twice)
            moto(request | {"Entries": twice})
        if action != "DeleteMessageBatch":
            waits = {entry.get("DelaySeconds", entry.get("VisibilityTimeout", 0)) for entry in passed}
            self._changes_at[request["QueueUrl"].rpartition("/")[2]] |= {time.time() + wait for wait in waits}
            self.changed.notify_all()
        successful = (reply.get("Successful") or []) + [{"Id": entry["Id"]} for entry in ignored]
        return status, reply | {"Successful": successful[::-1], "Failed": (reply.get("Failed") or []) + failed}

    def SendMessageBatch(self, entry):
        body = entry["MessageBody"]
        if not body or FORBIDDEN.search(body) or (self.quirks.poison and self.quirks.poison in body):
            raise Refusal("InvalidMessageContents")
        return True

    def DeleteMessageBatch(self, entry):
        """With a stale handle it succeeds, and deletes nothing."""
        return self._current_receipt(entry) is not None

    def ChangeMessageVisibilityBatch(self, entry):
        if not (receipt := self._current_receipt(entry)) or receipt[2] < time.time():
            raise Refusal("MessageNotInflight")
        until = time.time() + entry["VisibilityTimeout"]
        if until > receipt[1] + self.quirks.longest_visibility:
            raise Refusal("InvalidParameterValue")
        receipt[2] = until
        return True

    def _current_receipt(self, entry):
        if entry["ReceiptHandle"] not in self._messages:
            raise Refusal("ReceiptHandleIsInvalid")
        receipt = self._receipts[self._messages[entry["ReceiptHandle"]]]
        return receipt if receipt[0] == entry["ReceiptHandle"] else None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    strict = Strict()

    def handle(self):
        with suppress(OSError, json.JSONDecodeError):  # A client that was cut off.
            super().handle()

    def do_PUT(self):
        changes = self._read()
        with self.strict.changed:
            if changes.pop("reset", False):
                self.strict.quirks = Quirks()
            vars(self.strict.quirks).update(changes)
            self.strict.changed.notify_all()
            calls = dict(self.strict.calls)
        self._write(200, calls)

    def do_POST(self):
        request, action = self._read(), self.headers["X-Amz-Target"].partition(".")[2]
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type", "Host")}
        with self.strict.changed:
            answer = not self.strict.quirks.is_down and self.strict.answer(action, request, headers, self._has_hung_up)
        if answer:
            self._write(*answer)
        else:
            self.close_connection = True

    def _has_hung_up(self):
        return bool(select.select([self.connection], [], [], 0)[0])

    def _read(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def _write(self, status, reply):
        body = json.dumps(reply).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/x-amz-json-1.0")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def quicken_moto():
    """It reads the clock and builds a list for every stored message at every call, too slowly for a few thousand."""

    def visible_messages(queue):
        now = time.time() * 1000
        return [message for message in queue._messages if message.visible_at < now >= message.delayed_until]

    def delete_message(queue, handle):
        if message := next((each for each in queue._messages if each.receipt_handle == handle), None):
            queue._messages.remove(message)
            queue.pending_messages.discard(message)

    def count_until(moment):
        def count(queue):
            now = time.time() * 1000
            return len([None for time_ms in map(attrgetter(moment), queue._messages) if time_ms >= now])

        return property(count)

    models.Queue.approximate_number_of_messages_delayed = count_until("delayed_until")
    models.Queue.approximate_number_of_messages_not_visible = count_until("visible_at")
    models.Queue.messages = property(visible_messages)
    models.Queue.delete_message = delete_message
    models.generate_receipt_handle = lambda: secrets.token_hex(90)


if __name__ == "__main__":
    quicken_moto()
    ThreadingHTTPServer.request_queue_size = 512
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
