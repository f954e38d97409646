"""Reads pages as a person would, and fills in their forms as a browser would."""

import json
import re
from html import unescape
from html.parser import HTMLParser

HTMX = {"HX-Request": "true"}
HOME = "/clusters/test/"


def text(response):
    visible = re.sub(r"<(title|div id=\"term-)[^>]*>.*?</(title|div)>", "", response.text)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", visible)).split())


def tree_rows(response):
    """The text of each row of a table of queues, by queue."""
    rows = re.findall(r'<tr id="queue-([^"]*)".*?>(.*?)</tr>', response.text, re.DOTALL)
    return {name: " ".join(re.sub(r"<[^>]*>", " ", row).split()) for name, row in rows}


def figure(response, index=0):
    return json.loads(unescape(re.findall(r"data-figure='([^']*)'", response.text)[index]))


def form_data(response):
    """What a browser would post from the untouched form."""
    data = {}

    class Inputs(HTMLParser):
        def handle_starttag(self, tag, attributes):
            found = dict(attributes)
            if tag == "select":
                self.select = found["name"]
            elif tag == "option" and "selected" in found:
                data[self.select] = found["value"]
            elif (
                tag == "input"
                and "name" in found
                and (found["type"] not in ("checkbox", "radio") or "checked" in found)
            ):
                data[found["name"]] = found.get("value", "on" if found["type"] == "checkbox" else "")

    Inputs().feed(response.text)
    return data


def confirm(client, path, typed=None):
    """Sends a form whose edit evicts, and then again with that confirmed."""
    asked = submit(client, path, typed)
    consent = re.search(r'name="confirmed" value="([^"]*)"', asked.text)[1]
    return client.post(HOME + path, form_data(asked) | {"confirmed": consent}, headers=HTMX)


def submit(client, path, typed=None):
    """Opens a form in the dialog, types into it and sends it."""
    shown = client.get(HOME + path, headers=HTMX)
    return client.post(HOME + path, form_data(shown) | (typed or {}), headers=HTMX)
