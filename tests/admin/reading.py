"""Reads pages and presses their buttons, as a person would."""

import html
import re
from contextlib import contextmanager

from django.db import connection
from django.utils.html import strip_tags

BASE = "/admin/django_jobs/"


def words(page):
    return " ".join(html.unescape(strip_tags(page.text.partition('id="content-start"')[2])).split())


def form_of(page, label, within=""):
    """The address and fields that the first such button sends, in the table row that has the text."""
    scope = next(row for row in page.text.split("<tr")[1:] if within in row) if within else page.text
    for opening, body in re.findall(r"<form([^>]*)>(.*?)</form>", scope, re.DOTALL):
        if button := re.search(rf"<button([^>]*)>{label}</button>", body):
            action = re.search(r'action="([^"]*)"', button[1] + opening)
            pairs = re.findall(r'name="(\w+)" value="([^"]*)"', "".join(re.findall("<input[^>]*>", body)) + button[1])
            here = f"{page.request['PATH_INFO']}?{page.request.get('QUERY_STRING', '')}"
            return html.unescape(action[1]) if action else here, {name: html.unescape(value) for name, value in pairs}
    raise AssertionError(f"The page has no button {label!r}.")


def press(page, label, within=""):
    return page.client.post(*form_of(page, label, within), follow=True)


def cancel(page, within="", button="Cancel for good"):
    return press(press(page, "Cancel…", within), button)


@contextmanager
def statements():
    """The driver's own too, which Django's log never sees."""
    seen = []
    with connection.execute_wrapper(lambda execute, *terms: seen.append(terms[0]) or execute(*terms)):
        yield seen
